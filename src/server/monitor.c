#include "server/monitor.h"

#include <string.h>

#include "base/clock.h"

void monitor_init(struct monitor *monitor)
{
    memset(monitor, 0, sizeof *monitor);
    pthread_mutex_init(&monitor->lock, NULL);
}

void monitor_destroy(struct monitor *monitor)
{
    pthread_mutex_destroy(&monitor->lock);
}

/* Conversations that decode together share a step's time, so that the sums give the whole server's speed. */
static struct tally tally_of(const struct task *task)
{
    const struct generation_result *result = &task->result;
    const bool done = task->state == TASK_DONE, cancelled = result->finish == FINISH_CANCELLED;
    return (struct tally){{
        [TALLY_FINISHED] = done && !cancelled,
        [TALLY_CANCELLED] = done && cancelled,
        [TALLY_FAILED] = task->state == TASK_FAILED,
        [TALLY_CACHED_TOKENS] = (double)result->cached,
        [TALLY_PROMPT_TOKENS] = (double)result->prompt.tokens,
        [TALLY_PROMPT_SECONDS] = result->prompt.own_seconds,
        [TALLY_REPLY_TOKENS] = (double)result->generated,
        [TALLY_DECODE_TOKENS] = (double)result->decode.tokens,
        [TALLY_DECODE_SECONDS] = result->decode.own_seconds,
        [TALLY_DRAFTED] = (double)result->drafted,
        [TALLY_ACCEPTED] = (double)result->accepted,
        [TALLY_EXPERT_HITS] = (double)result->decode.experts.hits,
        [TALLY_EXPERTS_FETCHED] = (double)result->decode.experts.fetched,
        [TALLY_EXPERTS_COMPUTED] = (double)result->decode.experts.computed,
        [TALLY_DISK_BYTES] = (double)(result->prompt.disk_bytes + result->decode.disk_bytes),
    }};
}

void monitor_count(struct monitor *monitor, const struct task *task, struct tally *counted)
{
    const struct tally now = tally_of(task);
    const long second = (long)clock_seconds();
    pthread_mutex_lock(&monitor->lock);
    struct sample *sample = &monitor->history[second % HISTORY_SECONDS];
    if (sample->second != second)
        *sample = (struct sample){.second = second};
    for (int i = 0; i < TALLY_ITEMS; i++) {
        monitor->total.of[i] += now.of[i] - counted->of[i];
        sample->work.of[i] += now.of[i] - counted->of[i];
    }
    pthread_mutex_unlock(&monitor->lock);
    *counted = now;
}

struct tally monitor_total(struct monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
    const struct tally total = monitor->total;
    pthread_mutex_unlock(&monitor->lock);
    return total;
}
