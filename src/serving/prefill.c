#include "serving/prefill.h"

#include "base/numbers.h"
#include "serving/meter.h"

bool prefill_settle(struct engine *engine, struct prefix_cache *cache, struct error *err)
{
    const bool computed = engine_settle(engine, err);
    prefix_cache_take_snapshots(cache, computed);
    return computed;
}

/* A passage holds the rows of all its pictures in RAM, so it ends before a picture once it has enough of them. */
static size_t passage_limit(const struct engine *engine, const struct prefill *prefill)
{
    size_t tokens = 0;
    for (size_t i = 0; i < prefill->pictures.count; i++) {
        const struct prompt_picture *picture = &prefill->pictures.items[i];
        const size_t start = picture->position - picture->position % engine_chunk_unit(engine);
        tokens += start > prefill->done ? prompt_picture_tokens(picture) : 0;
        if (tokens > MOST_PICTURE_TOKENS)
            return start;
    }
    return prefill->prompt.count;
}

int prefill_chunk(struct engine *engine, struct prefix_cache *cache, struct prefill *prefill, bool alone,
                  struct passage_watch watch, struct error *err)
{
    const struct engine_info *info = engine_info(engine);
    const size_t total = prefill->prompt.count,
                 end = alone ? engine_passage_end(engine, prefill->sequence, passage_limit(engine, prefill))
                             : engine_chunk_end(engine, prefill->done, total);
    if (prefix_cache_awaits_too_much(cache, end) && !prefill_settle(engine, cache, err))
        return 0;
    struct batch chunk =
        batch_of(prefill->sequence, prefill->prompt.ids + prefill->done, end - prefill->done, total - end);
    chunk.pictures = prefill->pictures;
    chunk.owner = prefill->owner.id;
    chunk.watch = watch;
    prefix_cache_add_snapshots(cache, prefill, &chunk);
    const bool lags = alone && info->stages > 1 && end < total;
    if (!engine_prefill(engine, &chunk, lags ? UNTIL_HANDED_ON : UNTIL_FINISHED, err)) {
        struct error second_failure;
        engine_settle(engine, &second_failure);
        prefix_cache_take_snapshots(cache, false);
        return 0;
    }
    if (!lags)
        prefix_cache_take_snapshots(cache, true);
    prefill->done = end;
    if (end == total && !info->state_bytes)
        prefix_cache_keep(cache, prefill);
    return chunk.rows;
}

/* A sequence that is lost gets another chance; see recovery.h. */
static void fail_unless_lost(struct engine *engine, struct active_request *active, const struct error *err)
{
    if (!active->output.over && !engine_is_lost(engine, active->sequence))
        reply_output_fail(&active->output, err);
}

void prefill_await(struct engine *engine, struct prefix_cache *cache, struct active_request *active)
{
    active->lags = false;
    const struct meter meter = meter_start(engine);
    struct error err;
    if (!prefill_settle(engine, cache, &err))
        fail_unless_lost(engine, active, &err);
    const struct phase cost = meter_read(&meter, 1);
    phase_add(&active->request->result.prefill, &cost);
}

/* Samples the first token, after the prompt's last chunk of `rows`. Returns the time in the callback. */
static double begin_reply(struct engine *engine, struct active_request *active, int rows)
{
    struct reply_output *output = &active->output;
    if (active->request->params.reply.max_tokens == 0) {
        reply_output_finish(output, FINISH_MAX_TOKENS);
        return 0;
    }
    const double callback_seconds = reply_output_advance(output, rows - 1, &active->prefill.prompt);
    struct error err;
    if (!output->failed && engine_info(engine)->has_draft_layer &&
        !engine_draft(engine, &(struct draft){.next = output->next}, &err))
        reply_output_fail(output, &err);
    active->request->state = REQUEST_DECODING;
    return callback_seconds;
}

/* A lost reply is computed again in decode steps, as it was written, so that it goes on with the same bits. Returns
 * the rows. */
static int replay_reply(struct engine *engine, struct active_request *active, struct error *err)
{
    size_t *done = &active->prefill.done;
    const size_t left = active->replay.count - *done, rows = MIN(left, MAX_LONE_ROWS);
    const struct batch batch = batch_of(active->sequence, active->replay.ids + *done, rows, left - rows);
    if (!engine_decode(engine, &batch, err))
        return 0;
    *done += rows;
    return batch.rows;
}

/* The engine's sequence has all of the passage's tokens already. */
static bool passage_goes_on(void *context, double done)
{
    struct active_request *active = context;
    const struct request_params *params = &active->request->params;
    const struct prefill *prefill = &active->prefill;
    const size_t rows = engine_tokens(active->output.engine, active->sequence)->count - prefill->done;
    if ((params->on_prefill &&
         !params->on_prefill(params->context, prefill->done + (size_t)(done * (double)rows), prefill->prompt.count)) ||
        (params->on_step && !params->on_step(params->context)))
        reply_output_finish(&active->output, FINISH_CANCELLED);
    return !active->output.over;
}

double prefill_step(struct engine *engine, struct prefix_cache *cache, struct active_request *active, bool alone)
{
    const struct request_params *params = &active->request->params;
    struct prefill *prefill = &active->prefill;
    if (active->output.over)
        return 0;
    const size_t total = MAX(prefill->prompt.count, active->replay.count);
    if (params->on_prefill && !params->on_prefill(params->context, prefill->done, total)) {
        reply_output_finish(&active->output, FINISH_CANCELLED);
        return 0;
    }
    struct meter meter = meter_start(engine);
    struct error err;
    const struct passage_watch watch = {passage_goes_on, active};
    const int rows = prefill->done < prefill->prompt.count ? prefill_chunk(engine, cache, prefill, alone, watch, &err)
                                                           : replay_reply(engine, active, &err);
    active->lags = rows && alone && prefill->done < prefill->prompt.count;
    if (!rows) {
        fail_unless_lost(engine, active, &err);
    } else if (prefill->done == active->replay.count) {
        token_list_free(&active->replay);
        active->request->state = REQUEST_DECODING;
    } else if (prefill->done == total) {
        meter.started += begin_reply(engine, active, rows);
    }
    struct phase cost = meter_read(&meter, 1);
    cost.tokens = (size_t)rows;
    phase_add(&active->request->result.prefill, &cost);
    return cost.seconds;
}
