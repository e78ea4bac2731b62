#include "serving/decode.h"

#include <string.h>

#include "base/numbers.h"
#include "serving/meter.h"
#include "serving/prompt_lookup.h"

struct cycle {
    struct engine *engine;
    struct draft_policy *policy;
    struct decoder *const *decoders;
    int count, rows;
    struct meter meter;

    int32_t tokens[MAX_DECODE_ROWS];
    struct feed feeds[MAX_DECODE_ROWS];
    int kept[MAX_DECODE_ROWS];
};

/* Drafts give way to conversations that have joined since they were made. */
static void fill_decode(struct cycle *cycle)
{
    for (int i = 0; i < cycle->count; i++) {
        struct decoder *decoder = cycle->decoders[i];
        decoder->draft_count = MIN(decoder->draft_count, MAX_DECODE_ROWS - cycle->rows - (cycle->count - i));
        int32_t *tokens = cycle->tokens + cycle->rows;
        tokens[0] = decoder->writer.next;
        memcpy(tokens + 1, decoder->drafts, (size_t)decoder->draft_count * sizeof *tokens);
        cycle->feeds[i] = (struct feed){decoder->sequence, tokens, .count = 1 + decoder->draft_count};
        cycle->rows += cycle->feeds[i].count;
    }
}

/* Samples a conversation's rows for as long as each sample is the next draft, and returns how many of them count. The
 * token that ends a reply is never kept, even if it was drafted. */
static int write_rows(struct cycle *cycle, struct decoder *decoder, int first_row)
{
    struct writer *writer = &decoder->writer;
    struct token_list history = *engine_tokens(cycle->engine, decoder->sequence);
    history.count -= (size_t)decoder->draft_count;
    const enum draft_source match = draft_source_of_match(decoder->match_length);
    const bool match_unused = decoder->match_length && (!decoder->draft_count || decoder->source != match);
    for (int row = 0;; row++, history.count++) {
        cycle->meter.started += writer_advance(writer, first_row + row, &history);
        if (row == 0 && match_unused) {
            const bool right = writer->next == decoder->match_token;
            draft_policy_record_guess(cycle->policy, match, right, !right);
        }
        const bool missed = row < decoder->draft_count && writer->next != decoder->drafts[row];
        if (!missed && !writer->over && row < decoder->draft_count)
            continue;
        if (decoder->draft_count)
            draft_policy_record_guess(cycle->policy, decoder->source, row, missed);
        return row + 1;
    }
}

static bool run_decode(struct cycle *cycle, struct error *err)
{
    fill_decode(cycle);
    if (!engine_verify(cycle->engine, cycle->feeds, cycle->count, err))
        return false;
    for (int i = 0, row = 0; i < cycle->count; row += cycle->feeds[i++].count) {
        struct decoder *decoder = cycle->decoders[i];
        cycle->kept[i] = write_rows(cycle, decoder, row);
        struct generation_result *result = &decoder->writer.task->result;
        result->decode.tokens += (size_t)cycle->kept[i];
        result->drafted += (size_t)decoder->draft_count;
        result->accepted += (size_t)cycle->kept[i] - 1;
    }
    if (!engine_commit(cycle->engine, cycle->kept, err))
        return false;
    draft_policy_record_decode(cycle->policy, cycle->count, cycle->rows, meter_seconds(&cycle->meter));
    return true;
}

/* Looks the conversation up in its own past, and offers that or the layer, whichever has the better record. */
static struct draft_choice find_source(const struct cycle *cycle, struct decoder *decoder)
{
    const struct engine_info *info = engine_info(cycle->engine);
    const int limit = (int)MIN((size_t)info->spec_rows, writer_room(&decoder->writer)) - 1;
    const struct token_list *history = engine_tokens(cycle->engine, decoder->sequence);
    decoder->match_length = limit ? prompt_lookup(history, decoder->writer.next, decoder->drafts, limit) : 0;
    decoder->match_token = decoder->drafts[0];
    const enum draft_source match = draft_source_of_match(decoder->match_length);
    const double layer = info->has_draft_layer ? draft_policy_acceptance(cycle->policy, SOURCE_LAYER) : 0;
    if (decoder->match_length && draft_policy_acceptance(cycle->policy, match) >= layer)
        return (struct draft_choice){match, .limit = limit};
    return (struct draft_choice){SOURCE_LAYER, .limit = info->has_draft_layer ? limit : 0};
}

static void plan_drafts(struct cycle *cycle)
{
    struct decoder *going_on[MAX_DECODE_ROWS];
    struct draft_choice choices[MAX_DECODE_ROWS];
    int count = 0;
    for (int i = 0; i < cycle->count; i++) {
        struct decoder *decoder = cycle->decoders[i];
        decoder->draft_count = 0;
        if (!decoder->writer.over) {
            going_on[count] = decoder;
            choices[count++] = find_source(cycle, decoder);
        }
    }
    if (count)
        draft_policy_choose(cycle->policy, choices, count);
    for (int i = 0; i < count; i++) {
        going_on[i]->source = choices[i].source;
        going_on[i]->draft_count = choices[i].count;
    }
}

static bool run_draft_layer(struct cycle *cycle, struct error *err)
{
    struct draft drafts[MAX_DECODE_ROWS];
    int depth = 0;
    for (int i = 0; i < cycle->count; i++) {
        const struct decoder *decoder = cycle->decoders[i];
        drafts[i] =
            (struct draft){decoder->writer.next, .count = decoder->source == SOURCE_LAYER ? decoder->draft_count : 0};
        depth = MAX(depth, drafts[i].count);
    }
    const double before = meter_seconds(&cycle->meter);
    if (!engine_draft(cycle->engine, drafts, err))
        return false;
    if (depth)
        draft_policy_record_layer(cycle->policy, depth, meter_seconds(&cycle->meter) - before);
    for (int i = 0; i < cycle->count; i++) {
        struct decoder *decoder = cycle->decoders[i];
        if (decoder->source == SOURCE_LAYER) {
            decoder->draft_count = drafts[i].count;
            memcpy(decoder->drafts, drafts[i].tokens, sizeof decoder->drafts);
        }
    }
    return true;
}

double decode_step(struct engine *engine, struct draft_policy *policy, struct decoder *const *decoders, int count)
{
    struct cycle cycle = {engine, policy, decoders, count, .meter = meter_start(engine)};
    struct error err;
    bool ok = run_decode(&cycle, &err);
    if (ok) {
        plan_drafts(&cycle);
        ok = !engine_info(engine)->has_draft_layer || run_draft_layer(&cycle, &err);
    }
    const struct phase cost = meter_read(&cycle.meter, count);
    for (int i = 0; i < count; i++) {
        phase_add(&decoders[i]->writer.task->result.decode, &cost);
        if (!ok && err.code != ERROR_AWAY)
            writer_fail(&decoders[i]->writer, &err);
    }
    return cost.seconds;
}
