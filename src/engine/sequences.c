#include "engine/internals.h"

#include "base/numbers.h"

const struct token_list *engine_tokens(const struct engine *engine, int sequence)
{
    return &engine->tokens[sequence];
}

size_t engine_truncate(struct engine *engine, int sequence, size_t count)
{
    struct token_list *held = &engine->tokens[sequence];
    if (count < held->count) {
        held->count = engine->info.state_bytes ? 0 : count;
        stage_truncate(engine->stage, sequence, (int)held->count);
    }
    return held->count;
}

/* The state of a step's sequences cannot be trusted after it has failed. Returns false. */
static bool abandon_step(struct engine *engine)
{
    for (int i = 0; i < engine->last.count; i++)
        engine_truncate(engine, engine->last.parts[i].sequence, 0);
    engine->last.count = 0;
    engine->uncommitted = false;
    return false;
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
        return error_set(err, ERROR_USAGE, "the last window has not been committed");
    if (feed->count < 1 || feed->count > most)
        return error_set(err, ERROR_USAGE, "this step takes 1 to %d tokens, not %d", most, feed->count);
    if (total > (size_t)engine->info.context)
        return error_set(err, ERROR_USAGE, "%zu tokens do not fit the context of %d; raise --ctx", total,
                         engine->info.context);
    for (int i = 0; i < feed->count; i++)
        if (!check_id(engine, feed->tokens[i], err))
            return false;
    return true;
}

/* Its upcoming tokens lie in the list beyond its count. */
static void append_feed(struct engine *engine, const struct feed *feed, int upcoming)
{
    struct token_list *held = &engine->tokens[feed->sequence];
    memmove(held->ids + held->count, feed->tokens, (feed->count + upcoming) * sizeof *held->ids);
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

bool engine_step(struct engine *engine, const struct feed *feed, struct error *err)
{
    if (!check_feed(engine, feed, stage_most_rows(&engine->plan.stage), err) ||
        (engine->watcher && !stage_watch(engine->stage, err)))
        return false;
    if (!stage_catch_up(engine->stage, err))
        return abandon_step(engine);
    engine->last = (struct stage_input){
        .upcoming = count_upcoming(engine, feed), .snapshots = feed->snapshots, .snapshot_count = feed->snapshot_count};
    append_feed(engine, feed, engine->last.upcoming);
    if (!stage_run(engine->stage, &engine->last, err))
        return abandon_step(engine);
    for (int sublayer = 0; engine->watcher && sublayer < engine->info.sublayers; sublayer++)
        engine->watcher(engine->watcher_context, sublayer, stage_sublayer(engine->stage, sublayer), feed->count);
    return true;
}

bool engine_verify(struct engine *engine, const struct feed *feeds, int count, struct error *err)
{
    int rows = 0;
    for (int i = 0; i < count; rows += feeds[i++].count)
        if (!check_feed(engine, &feeds[i], MIN(engine->info.window, WINDOW_ROWS - rows), err))
            return false;
    if (!stage_catch_up(engine->stage, err))
        return abandon_step(engine);
    engine->last = (struct stage_input){.tentative = rows > count};
    for (int i = 0; i < count; i++)
        append_feed(engine, &feeds[i], 0);
    engine->uncommitted = true;
    return stage_run(engine->stage, &engine->last, err) || abandon_step(engine);
}

bool engine_commit(struct engine *engine, const int *kept, struct error *err)
{
    if (!engine->uncommitted)
        return error_set(err, ERROR_USAGE, "there is no window to commit");
    engine->uncommitted = false;
    for (int i = 0; i < engine->last.count; i++)
        engine->tokens[engine->last.parts[i].sequence].count = engine->last.parts[i].position + kept[i];
    return !engine->last.tentative || stage_commit(engine->stage, kept, err) || abandon_step(engine);
}

const float *engine_logits(struct engine *engine, int row, struct error *err)
{
    return stage_logits(engine->stage, row, err);
}

/* Takes each drafting part's guess at this depth from its row of `logits`. Returns how many go on, and lists them. */
static int pick_guesses(struct engine *engine, struct draft *drafts, int *parts, int count, int depth,
                        const float *logits, int32_t *guesses)
{
    int remaining = 0;
    for (int row = 0; row < count; row++) {
        struct draft *draft = &drafts[parts[row]];
        if (depth < draft->count)
            draft->tokens[depth] =
                sampler_pick(engine->greedy, logits + (size_t)row * engine->info.vocabulary, &(struct token_list){0});
        guesses[row] = depth + 1 < draft->count ? draft->tokens[depth] : -1;
        if (guesses[row] >= 0)
            parts[remaining++] = parts[row];
    }
    return remaining;
}

bool engine_draft(struct engine *engine, struct draft *drafts, struct error *err)
{
    const bool possible = engine->info.has_draft_layer && stage_has_step(engine->stage);
    int32_t tokens[WINDOW_ROWS];
    int parts[WINDOW_ROWS], count = engine->last.count, wanted = 0;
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
        return !possible || stage_follow(engine->stage, tokens, err) || abandon_step(engine);
    for (int depth = 0; count; depth++) {
        const float *logits =
            depth ? stage_draft_next(engine->stage, tokens, err) : stage_draft_first(engine->stage, tokens, err);
        if (!logits)
            return abandon_step(engine);
        count = pick_guesses(engine, drafts, parts, count, depth, logits, tokens);
    }
    stage_draft_end(engine->stage);
    return true;
}

const float *engine_draft_logits(struct engine *engine, int row, int32_t next, struct error *err)
{
    if (engine->info.has_draft_layer)
        return check_id(engine, next, err) ? stage_draft_row(engine->stage, row, next, err) : NULL;
    error_record(err, ERROR_USAGE, "%s has no draft layer; give a side-car with --mtp", gguf_path(engine->info.gguf));
    return NULL;
}

bool engine_save(struct engine *engine, int sequence, void *state, int first, int count, void *const *pages,
                 struct error *err)
{
    return stage_save(engine->stage, sequence, state, first, count, pages, err);
}

/* The sequence that has the most of these tokens' whole pages; `preferred` wins a tie. */
static int find_holder(const struct engine *engine, const int32_t *tokens, size_t count, int preferred, int *pages)
{
    int best = preferred;
    *pages = 0;
    for (int sequence = 0; sequence < engine->info.sequences; sequence++) {
        const struct token_list *held = &engine->tokens[sequence];
        size_t equal = 0;
        while (equal < MIN(count, held->count) && held->ids[equal] == tokens[equal])
            equal++;
        const int whole = (int)(equal / PAGE_TOKENS);
        if (whole > *pages || (whole == *pages && sequence == preferred)) {
            *pages = whole;
            best = sequence;
        }
    }
    return best;
}

int engine_pages_held(const struct engine *engine, const int32_t *tokens, size_t count)
{
    int pages;
    find_holder(engine, tokens, count, 0, &pages);
    return pages;
}

bool engine_restore(struct engine *engine, int sequence, const int32_t *tokens, size_t count, const void *state,
                    const void *const *pages, struct error *err)
{
    if (count > (size_t)engine->info.context)
        return error_set(err, ERROR_USAGE, "%zu tokens do not fit the context of %d; raise --ctx", count,
                         engine->info.context);
    struct stage_restoration saved = {.sequence = sequence, .count = (int)count, .state = state, .pages = pages};
    saved.source = find_holder(engine, tokens, count, sequence, &saved.shared_pages);
    const bool restored = stage_restore(engine->stage, &saved, err);
    memmove(engine->tokens[sequence].ids, tokens, count * sizeof *tokens);
    engine->tokens[sequence].count = count;
    if (!restored)
        engine_truncate(engine, sequence, 0);
    return restored;
}

void engine_watch_sublayers(struct engine *engine, sublayer_fn *watcher, void *context)
{
    engine->watcher = watcher;
    engine->watcher_context = context;
}
