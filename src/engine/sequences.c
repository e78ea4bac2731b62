#include "engine/internals.h"

#include <math.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "device/block_maxima.h"

/* Asking takes a good part of a decode step on some network file systems. */
#define FILE_CHECK_SECONDS 0.1

const struct token_list *engine_tokens(const struct engine *engine, int sequence)
{
    return &engine->tokens[sequence];
}

size_t engine_reusable(const struct engine *engine, int sequence)
{
    return engine->reusable[sequence];
}

size_t engine_chunk_unit(const struct engine *engine)
{
    return (size_t)rounding_unit(chain_rounding(&engine->chain));
}

size_t engine_chunk_end(const struct engine *engine, size_t done, size_t total)
{
    const size_t end = done + (size_t)rounding_chunk(chain_rounding(&engine->chain), engine->info.chunk);
    return total <= MAX(end, done + (size_t)engine->info.chunk) ? total : end - end % engine_chunk_unit(engine);
}

/* Once a part's rows are kept. An engine that is a stage cannot tell how the stages before it round a decode step. */
static void extend_reusable(struct engine *engine, const struct stage_part *part)
{
    const bool differs =
        engine->last.kind == STEP_DECODE && (engine->incoming || chain_rounding(&engine->chain).decode_differs);
    const size_t count = engine->tokens[part->sequence].count;
    size_t *reusable = &engine->reusable[part->sequence];
    if (!differs && *reusable == (size_t)part->position)
        *reusable = MAX(*reusable, count - count % engine_chunk_unit(engine));
}

bool engine_is_lost(const struct engine *engine, int sequence)
{
    return engine->lost[sequence];
}

size_t engine_truncate(struct engine *engine, int sequence, size_t count)
{
    struct token_list *held = &engine->tokens[sequence];
    struct error shown_by_its_empty_sequence;
    if (count < held->count || engine->lost[sequence])
        engine_settle(engine, &shown_by_its_empty_sequence);
    if (count < held->count || engine->lost[sequence]) {
        held->count = engine->info.state_bytes || engine->lost[sequence] ? 0 : count;
        engine->reusable[sequence] = MIN(engine->reusable[sequence], held->count);
        engine->lost[sequence] = false;
        chain_truncate(&engine->chain, sequence, (int)held->count);
    }
    return held->count;
}

void engine_drop_step(struct engine *engine)
{
    for (int i = 0; i < engine->last.count; i++)
        engine_truncate(engine, engine->last.parts[i].sequence, 0);
    engine->last.count = 0;
    engine->uncommitted = false;
}

/* The state of a step's sequences cannot be trusted after it has failed. Returns false. */
static bool abandon_step(struct engine *engine, const struct error *cause)
{
    for (; cause->code == ERROR_AWAY && engine->last.count; engine->last.count--) {
        const struct stage_part *part = &engine->last.parts[engine->last.count - 1];
        engine->tokens[part->sequence].count = (size_t)part->position;
        engine->reusable[part->sequence] = 0;
        engine->lost[part->sequence] = true;
    }
    engine_drop_step(engine);
    return false;
}

bool engine_settle(struct engine *engine, struct error *err)
{
    return pipeline_settle(engine->chain.pipeline, err) || abandon_step(engine, err);
}

bool engine_rejoin(struct engine *engine, struct error *err)
{
    bool is_new = false;
    const bool joined = engine_settle(engine, err) && chain_rejoin(&engine->chain, &is_new, err);
    for (int sequence = 0; is_new && sequence < engine->info.sequences; sequence++) {
        engine->lost[sequence] |= engine->tokens[sequence].count > 0;
        engine->reusable[sequence] = 0;
    }
    return joined;
}

static bool check_length(const struct engine *engine, size_t count, struct error *err)
{
    return count <= (size_t)engine->info.context ||
           error_set(err, ERROR_USAGE, "%zu tokens do not fit the context of %d; raise --ctx", count,
                     engine->info.context);
}

static bool check_id(const struct engine *engine, int32_t id, struct error *err)
{
    return (id >= 0 && id < engine->info.vocabulary) ||
           error_set(err, ERROR_USAGE, "token id %d is outside the model's vocabulary; ids run from 0 to %d", id,
                     engine->info.vocabulary - 1);
}

static bool check_feed(const struct engine *engine, const struct feed *feed, int most, struct error *err)
{
    const size_t total = engine->tokens[feed->sequence].count + feed->count;
    if (engine->uncommitted)
        return error_set(err, ERROR_USAGE, "the last decode step has not been committed");
    if (engine->lost[feed->sequence])
        return error_set(err, ERROR_AWAY, "a stage was away, and lost this conversation; start it again");
    if (feed->count < 1 || feed->count > most)
        return error_set(err, ERROR_USAGE, "this step takes 1 to %d tokens, not %d", most, feed->count);
    if (!check_length(engine, total, err))
        return false;
    for (int i = 0; i < feed->count; i++)
        if (!check_id(engine, feed->tokens[i], err))
            return false;
    return true;
}

/* Its upcoming tokens lie in the list beyond its count. The first `known` are there already. */
static void append_feed(struct engine *engine, const struct feed *feed, int known, int upcoming)
{
    struct token_list *held = &engine->tokens[feed->sequence];
    memmove(held->ids + held->count + known, feed->tokens + known,
            (feed->count + upcoming - known) * sizeof *held->ids);
    engine->last.parts[engine->last.count++] =
        (struct stage_part){feed->sequence, held->ids, (int)held->count, feed->count};
    held->count += feed->count;
}

static int count_upcoming(const struct engine *engine, const struct feed *feed)
{
    const int room = engine->info.context - (int)engine->tokens[feed->sequence].count - feed->count;
    const int count = (int)MIN(feed->upcoming, (size_t)MIN(room, engine->info.chunk));
    struct error reported_in_its_turn;
    return count && check_id(engine, feed->tokens[feed->count], &reported_in_its_turn) ? count : 0;
}

/* How many of these tokens the last step announced; 0 unless they go on from it. Lagging stages may be reading them. */
static int count_announced(const struct engine *engine, const struct feed *feed, int count)
{
    const struct token_list *held = &engine->tokens[feed->sequence];
    const struct stage_part *last = &engine->last.parts[0];
    const int announced = MIN(engine->last.upcoming, count);
    const bool goes_on = engine->last.count == 1 && last->sequence == feed->sequence &&
                         (size_t)last->position + last->rows == held->count;
    return goes_on && memcmp(held->ids + held->count, feed->tokens, announced * sizeof *held->ids) == 0 ? announced : 0;
}

static bool start_watching(struct engine *engine, int rows, struct error *err)
{
    if (engine->map.remote.count || engine->map.remote.bridged)
        return error_set(err, ERROR_USAGE, "a stage behind a link does not show its sublayers; run all layers here");
    for (int i = 0; i < engine->map.count; i++) {
        const int most = stage_most_rows(&engine->map.plan.stages[i].stage);
        if (rows > most)
            return error_set(err, ERROR_USAGE,
                             "a stage shows its sublayers only in steps that it takes whole; use --step %d", most);
        if (!stage_watch(engine->stages[i], err))
            return false;
    }
    return true;
}

static void show_sublayers(const struct engine *engine, int rows)
{
    for (int i = 0; i < engine->map.count; i++) {
        const struct model_config *config = &engine->map.assignments[i].model->config;
        for (int sublayer = 0; sublayer < 2 * config->layers; sublayer++)
            engine->watcher(engine->watcher_context, 2 * config->span.first + sublayer,
                            stage_sublayer(engine->stages[i], sublayer), rows);
    }
}

/* A file that was written to may have given the step other weights. */
static bool run_last(struct engine *engine, enum run_until until, struct error *err)
{
    if (!pipeline_run(engine->chain.pipeline, &engine->last, until, err))
        return abandon_step(engine, err);
    const double now = clock_seconds();
    if (engine->last.kind == STEP_DECODE && now - engine->files_checked_at < FILE_CHECK_SECONDS)
        return true;
    engine->files_checked_at = now;
    return identity_check(engine->identity, 0, err) || abandon_step(engine, err);
}

bool engine_step(struct engine *engine, const struct feed *feed, struct error *err)
{
    if (!check_feed(engine, feed, feed->kind == STEP_PREFILL ? engine_most_rows(engine) : MAX_DECODE_ROWS, err))
        return false;
    if (!engine->tokens[feed->sequence].count && !engine_rejoin(engine, err))
        return false;
    const int upcoming = count_upcoming(engine, feed);
    const int known = engine->watcher ? 0 : count_announced(engine, feed, feed->count + upcoming);
    if ((!known && !engine_settle(engine, err)) || (engine->watcher && !start_watching(engine, feed->count, err)))
        return false;
    engine->last = (struct stage_input){.kind = feed->kind,
                                        .upcoming = upcoming,
                                        .snapshots = feed->snapshots,
                                        .snapshot_count = feed->snapshot_count,
                                        .incoming = engine->incoming,
                                        .outgoing = engine->outgoing};
    append_feed(engine, feed, known, upcoming);
    const bool lags = feed->may_lag && !engine->watcher;
    const enum run_until until = feed->every_row ? UNTIL_ASKED : lags ? UNTIL_HANDED_ON : UNTIL_FINISHED;
    if (!run_last(engine, until, err))
        return false;
    extend_reusable(engine, engine->last.parts);
    if (engine->watcher)
        show_sublayers(engine, feed->count);
    return true;
}

bool engine_verify(struct engine *engine, const struct feed *feeds, int count, struct error *err)
{
    int rows = 0;
    for (int i = 0; i < count; rows += feeds[i++].count)
        if (!check_feed(engine, &feeds[i], MIN(engine->info.spec_rows, MAX_DECODE_ROWS - rows), err))
            return false;
    if (!engine_settle(engine, err))
        return false;
    engine->last =
        (struct stage_input){.tentative = rows > count, .incoming = engine->incoming, .outgoing = engine->outgoing};
    for (int i = 0; i < count; i++)
        append_feed(engine, &feeds[i], 0, 0);
    engine->uncommitted = true;
    return run_last(engine, UNTIL_FINISHED, err);
}

bool engine_commit(struct engine *engine, const int *kept, struct error *err)
{
    if (!engine->uncommitted)
        return error_set(err, ERROR_USAGE, "there is no decode step to commit");
    engine->uncommitted = false;
    for (int i = 0; i < engine->last.count; i++) {
        const struct stage_part *part = &engine->last.parts[i];
        engine->tokens[part->sequence].count = part->position + kept[i];
        extend_reusable(engine, part);
    }
    return !engine->last.tentative || chain_commit(&engine->chain, kept, err) || abandon_step(engine, err);
}

/* Makes `row` one of the last stage's last step. */
static bool reach_row(struct engine *engine, int *row, struct error *err)
{
    return pipeline_reach(engine->chain.pipeline, row, err) || abandon_step(engine, err);
}

/* A NaN in the layers spoils every logit, which the maxima show. One in the head spoils the same few in every row, so
 * only the first row is read whole. */
static bool logits_are_numbers(struct engine *engine, const float *logits)
{
    const int count = engine->info.vocabulary;
    for (int id = 0; !engine->head_is_sound && id < count; id++)
        if (isnan(logits[id]))
            return false;
    engine->head_is_sound = true;
    return isfinite(
        highest_maximum(engine_block_maxima(engine, logits), (count + LOGIT_BLOCK - 1) / LOGIT_BLOCK).value);
}

const float *engine_logits(struct engine *engine, int row, struct error *err)
{
    const float *logits = reach_row(engine, &row, err) ? stage_logits(engine->head, row, err) : NULL;
    if (!logits || engine->watcher || logits_are_numbers(engine, logits))
        return logits;
    error_record(err, ERROR_BAD_MODEL,
                 "%s gives logits that are not numbers, so its weights are damaged; download or convert it again",
                 gguf_path(engine->info.gguf));
    return NULL;
}

const struct block_maximum *engine_block_maxima(const struct engine *engine, const float *logits)
{
    return stage_block_maxima(engine->head, logits);
}

/* Gives each drafting part its guess at this depth, and marks those that end. Returns how many go on, and lists them.
 */
static int take_guesses(struct draft *drafts, int *parts, int count, int depth, int32_t *guesses)
{
    int remaining = 0;
    for (int row = 0; row < count; row++) {
        struct draft *draft = &drafts[parts[row]];
        if (depth < draft->count)
            draft->tokens[depth] = guesses[row];
        guesses[row] = depth + 1 < draft->count ? draft->tokens[depth] : -1;
        if (guesses[row] >= 0)
            parts[remaining++] = parts[row];
    }
    return remaining;
}

bool engine_draft(struct engine *engine, struct draft *drafts, struct error *err)
{
    if (!engine_settle(engine, err))
        return false;
    const bool possible = engine->info.has_draft_layer && stage_has_step(engine->head);
    int32_t tokens[MAX_DECODE_ROWS];
    int parts[MAX_DECODE_ROWS], count = engine->last.count, wanted = 0;
    for (int i = 0; i < count; i++) {
        const int room = engine->info.context - (int)engine->tokens[engine->last.parts[i].sequence].count - 1;
        drafts[i].count = possible ? MAX(MIN(drafts[i].count, room), 0) : 0;
        wanted += drafts[i].count;
        tokens[i] = drafts[i].next;
        parts[i] = i;
        if (!check_id(engine, tokens[i], err))
            return false;
    }
    if (!wanted)
        return !possible || stage_follow(engine->head, tokens, err) || abandon_step(engine, err);
    for (int depth = 0; count; depth++) {
        if (!(depth ? stage_draft_next(engine->head, tokens, err) : stage_draft_first(engine->head, tokens, err)))
            return abandon_step(engine, err);
        count = take_guesses(drafts, parts, count, depth, tokens);
    }
    stage_draft_end(engine->head);
    return true;
}

const float *engine_draft_logits(struct engine *engine, int row, int32_t next, struct error *err)
{
    if (engine->info.has_draft_layer)
        return check_id(engine, next, err) && reach_row(engine, &row, err)
                   ? stage_draft_row(engine->head, row, next, err)
                   : NULL;
    error_record(err, ERROR_USAGE, "%s has no draft layer; give a side-car with --mtp", gguf_path(engine->info.gguf));
    return NULL;
}

bool engine_save(struct engine *engine, const struct stage_saving *saving, struct error *err)
{
    if (!engine_settle(engine, err))
        return false;
    if (identity_check(engine->identity, 0, err))
        return chain_save(&engine->chain, saving, err);
    engine->reusable[saving->sequence] = 0;
    return false;
}

/* Names the sequence that has the most of the tokens' whole pages. The one that is restored wins a tie. */
static void find_holder(const struct engine *engine, struct stage_restoration *saved, unsigned sources)
{
    saved->source = saved->sequence;
    saved->shared_pages = 0;
    for (int sequence = 0; sequence < engine->info.sequences; sequence++) {
        const size_t offered = sources >> sequence & 1 ? engine->reusable[sequence] : 0;
        const int whole =
            (int)(tokens_common_prefix(engine->tokens[sequence].ids, offered, saved->tokens, saved->count) /
                  PAGE_TOKENS);
        if (whole > saved->shared_pages || (whole == saved->shared_pages && sequence == saved->sequence)) {
            saved->shared_pages = whole;
            saved->source = sequence;
        }
    }
}

bool engine_can_restore(struct engine *engine, const int32_t *tokens, size_t count, bool *possible, struct error *err)
{
    return engine_settle(engine, err) && chain_holds(&engine->chain, tokens, (int)count, possible, err);
}

bool engine_restore(struct engine *engine, struct stage_restoration saved, unsigned sources, struct error *err)
{
    const size_t count = (size_t)saved.count;
    if (!check_length(engine, count, err) || !engine_settle(engine, err))
        return false;
    find_holder(engine, &saved, sources);
    const bool restored = chain_restore(&engine->chain, &saved, err);
    memmove(engine->tokens[saved.sequence].ids, saved.tokens, count * sizeof *saved.tokens);
    engine->tokens[saved.sequence].count = engine->reusable[saved.sequence] = count;
    engine->lost[saved.sequence] = false;
    if (!restored)
        engine_truncate(engine, saved.sequence, 0);
    return restored;
}

void engine_watch_sublayers(struct engine *engine, sublayer_fn *watcher, void *context)
{
    engine->watcher = watcher;
    engine->watcher_context = context;
}
