#include "engine/decode.h"

#include <string.h>

#include "base/numbers.h"
#include "engine/lookup.h"
#include "engine/meter.h"

struct step {
    struct engine *engine;
    struct draft_policy *policy;
    struct decoder *const *decoders;
    int count, rows;
    struct meter meter;

    int32_t tokens[WINDOW_ROWS];
    struct feed feeds[WINDOW_ROWS];
    int kept[WINDOW_ROWS];
};

/* Drafts give way to conversations that have joined since they were made. */
static void fill_window(struct step *step)
{
    for (int i = 0; i < step->count; i++) {
        struct decoder *decoder = step->decoders[i];
        decoder->draft_count = MIN(decoder->draft_count, WINDOW_ROWS - step->rows - (step->count - i));
        int32_t *tokens = step->tokens + step->rows;
        tokens[0] = decoder->writer.next;
        memcpy(tokens + 1, decoder->drafts, (size_t)decoder->draft_count * sizeof *tokens);
        step->feeds[i] = (struct feed){decoder->sequence, tokens, .count = 1 + decoder->draft_count};
        step->rows += step->feeds[i].count;
    }
}

/* Samples a conversation's rows for as long as each sample is the next draft, and returns how many of them count. The
 * token that ends a reply is never kept, even if it was drafted. */
static int write_rows(struct step *step, struct decoder *decoder, int first_row)
{
    struct writer *writer = &decoder->writer;
    struct token_list history = *engine_tokens(step->engine, decoder->sequence);
    history.count -= (size_t)decoder->draft_count;
    const enum draft_source match = draft_source_of_match(decoder->match_length);
    const bool match_unused = decoder->match_length && (!decoder->draft_count || decoder->source != match);
    for (int row = 0;; row++, history.count++) {
        step->meter.started += writer_advance(writer, first_row + row, &history);
        if (row == 0 && match_unused) {
            const bool right = writer->next == decoder->match_token;
            draft_policy_record_guess(step->policy, match, right, !right);
        }
        const bool missed = row < decoder->draft_count && writer->next != decoder->drafts[row];
        if (!missed && !writer->over && row < decoder->draft_count)
            continue;
        if (decoder->draft_count)
            draft_policy_record_guess(step->policy, decoder->source, row, missed);
        return row + 1;
    }
}

static bool run_window(struct step *step, struct error *err)
{
    fill_window(step);
    if (!engine_verify(step->engine, step->feeds, step->count, err))
        return false;
    for (int i = 0, row = 0; i < step->count; row += step->feeds[i++].count) {
        struct decoder *decoder = step->decoders[i];
        step->kept[i] = write_rows(step, decoder, row);
        struct generation_result *result = &decoder->writer.task->result;
        result->decode.tokens += (size_t)step->kept[i];
        result->drafted += (size_t)decoder->draft_count;
        result->accepted += (size_t)step->kept[i] - 1;
    }
    if (!engine_commit(step->engine, step->kept, err))
        return false;
    draft_policy_record_window(step->policy, step->count, step->rows, meter_seconds(&step->meter));
    return true;
}

/* Looks the conversation up in its own past, and offers that or the layer, whichever has the better record. */
static struct draft_choice find_source(const struct step *step, struct decoder *decoder)
{
    const struct engine_info *info = engine_info(step->engine);
    const int limit = (int)MIN((size_t)info->window, writer_room(&decoder->writer)) - 1;
    const struct token_list *history = engine_tokens(step->engine, decoder->sequence);
    decoder->match_length = limit ? lookup_continuation(history, decoder->writer.next, decoder->drafts, limit) : 0;
    decoder->match_token = decoder->drafts[0];
    const enum draft_source match = draft_source_of_match(decoder->match_length);
    const double layer = info->has_draft_layer ? draft_policy_acceptance(step->policy, SOURCE_LAYER) : 0;
    if (decoder->match_length && draft_policy_acceptance(step->policy, match) >= layer)
        return (struct draft_choice){match, .limit = limit};
    return (struct draft_choice){SOURCE_LAYER, .limit = info->has_draft_layer ? limit : 0};
}

static void plan_drafts(struct step *step)
{
    struct decoder *going_on[WINDOW_ROWS];
    struct draft_choice choices[WINDOW_ROWS];
    int count = 0;
    for (int i = 0; i < step->count; i++) {
        struct decoder *decoder = step->decoders[i];
        decoder->draft_count = 0;
        if (!decoder->writer.over) {
            going_on[count] = decoder;
            choices[count++] = find_source(step, decoder);
        }
    }
    if (count)
        draft_policy_choose(step->policy, choices, count);
    for (int i = 0; i < count; i++) {
        going_on[i]->source = choices[i].source;
        going_on[i]->draft_count = choices[i].count;
    }
}

static bool run_draft_layer(struct step *step, struct error *err)
{
    struct draft drafts[WINDOW_ROWS];
    int depth = 0;
    for (int i = 0; i < step->count; i++) {
        const struct decoder *decoder = step->decoders[i];
        drafts[i] =
            (struct draft){decoder->writer.next, .count = decoder->source == SOURCE_LAYER ? decoder->draft_count : 0};
        depth = MAX(depth, drafts[i].count);
    }
    const double before = meter_seconds(&step->meter);
    if (!engine_draft(step->engine, drafts, err))
        return false;
    if (depth)
        draft_policy_record_layer(step->policy, depth, meter_seconds(&step->meter) - before);
    for (int i = 0; i < step->count; i++) {
        struct decoder *decoder = step->decoders[i];
        if (decoder->source == SOURCE_LAYER) {
            decoder->draft_count = drafts[i].count;
            memcpy(decoder->drafts, drafts[i].tokens, sizeof decoder->drafts);
        }
    }
    return true;
}

double decode_step(struct engine *engine, struct draft_policy *policy, struct decoder *const *decoders, int count)
{
    struct step step = {engine, policy, decoders, count, .meter = meter_start(engine)};
    struct error err;
    bool ok = run_window(&step, &err);
    if (ok) {
        plan_drafts(&step);
        ok = !engine_info(engine)->has_draft_layer || run_draft_layer(&step, &err);
    }
    const struct phase cost = meter_read(&step.meter, count);
    for (int i = 0; i < count; i++) {
        phase_add(&decoders[i]->writer.task->result.decode, &cost);
        if (!ok)
            writer_fail(&decoders[i]->writer, &err);
    }
    return cost.seconds;
}
