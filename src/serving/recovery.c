#include "serving/recovery.h"

#include "base/log.h"

/* How often one request may go on after a stage has been away. */
#define MOST_REPLAYS 3

bool recovery_rewind(struct engine *engine, struct prefix_cache *cache, struct active_request *active,
                     struct error *err)
{
    const struct token_list *held = engine_tokens(engine, active->sequence);
    if (++active->replays > MOST_REPLAYS)
        return error_set(err, ERROR_AWAY, "a stage went away %d times during this request; see the log",
                         active->replays);
    for (size_t i = 0; active->request->state == REQUEST_DECODING && i < held->count; i++)
        if (!token_list_append(&active->replay, held->ids[i], err))
            return false;
    struct prefill again = active->prefill;
    again.prompt = active->replay.count ? active->replay : again.prompt;
    if (!prefix_cache_resume(cache, &again, 1U << active->sequence, err))
        return false;
    log_info("a stage was away; going on from token %zu of %zu", again.done, again.prompt.count);
    active->prefill.done = again.done;
    active->request->state = REQUEST_PREFILLING;
    return true;
}
