#include "serving/scheduler.h"

#include <stdlib.h>

#include "base/thread.h"
#include "engine/status.h"
#include "serving/decode.h"
#include "serving/meter.h"
#include "serving/prefill.h"
#include "serving/recovery.h"
#include "serving/schedule.h"

/* Tokens between the checkpoints of a long reply. */
#define REPLY_CHECKPOINT_INTERVAL 4096

struct scheduler {
    struct engine *engine;
    const struct engine_info *info;
    struct prefix_cache *cache;
    struct active_request active[MAX_SEQUENCES]; /* by sequence */
    struct schedule schedule;
    struct draft_policy policy;

    struct mutex lock; /* of all that follows */
    struct condition submitted;
    struct request *queue; /* first come, first served */
    struct scheduler_load load;
};

struct scheduler *scheduler_open(struct engine *engine, const struct engine_options *options, struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler) {
        (void)error_no_memory(err, "the scheduler");
        return NULL;
    }
    scheduler->engine = engine;
    scheduler->info = engine_info(engine);
    mutex_init(&scheduler->lock);
    condition_init(&scheduler->submitted);
    scheduler->cache = prefix_cache_open(engine, options, err);
    if (scheduler->cache)
        return scheduler;
    scheduler_close(scheduler);
    return NULL;
}

void scheduler_close(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    while (scheduler->queue)
        scheduler_withdraw(scheduler, scheduler->queue);
    scheduler_cancel_running(scheduler);
    prefix_cache_close(scheduler->cache);
    condition_destroy(&scheduler->submitted);
    mutex_destroy(&scheduler->lock);
    free(scheduler);
}

void scheduler_forgo_cache(struct engine_options *options)
{
    if (!options->cache_dir && options->cache_ram == SIZE_MAX)
        options->cache_ram = 0;
}

size_t scheduler_cache_bytes(const struct scheduler *scheduler)
{
    return prefix_cache_bytes(scheduler->cache);
}

/* What points at `request` in the queue, or else at the queue's end. */
static struct request **find_place(struct scheduler *scheduler, const struct request *request)
{
    struct request **place = &scheduler->queue;
    while (*place && *place != request)
        place = &(*place)->next;
    return place;
}

bool scheduler_submit(struct scheduler *scheduler, struct request *request, struct error *err)
{
    if (!engine_check_files(scheduler->info, err) ||
        !request_check_prompt(scheduler->info, &request->params.prompt, err))
        return false;
    *request = (struct request){request->params, .state = REQUEST_WAITING};
    mutex_lock(&scheduler->lock);
    *find_place(scheduler, NULL) = request;
    scheduler->load.waiting++;
    condition_signal(&scheduler->submitted);
    mutex_unlock(&scheduler->lock);
    return true;
}

bool scheduler_withdraw(struct scheduler *scheduler, struct request *request)
{
    mutex_lock(&scheduler->lock);
    struct request **place = find_place(scheduler, request);
    const bool was_waiting = *place != NULL;
    if (was_waiting) {
        *place = request->next;
        scheduler->load.waiting--;
        request->result.finish = FINISH_CANCELLED;
        request->state = REQUEST_FINISHED;
    }
    mutex_unlock(&scheduler->lock);
    return was_waiting;
}

struct scheduler_load scheduler_load(struct scheduler *scheduler)
{
    mutex_lock(&scheduler->lock);
    const struct scheduler_load load = scheduler->load;
    mutex_unlock(&scheduler->lock);
    return load;
}

bool scheduler_busy(struct scheduler *scheduler)
{
    const struct scheduler_load load = scheduler_load(scheduler);
    return load.running || load.waiting;
}

void scheduler_wait(struct scheduler *scheduler, double seconds)
{
    mutex_lock(&scheduler->lock);
    if (!scheduler->load.running && !scheduler->load.waiting)
        condition_wait_for(&scheduler->submitted, &scheduler->lock, seconds);
    mutex_unlock(&scheduler->lock);
}

/* A bit for each sequence whose request is in this state. */
static unsigned sequences_in(const struct scheduler *scheduler, enum request_state state)
{
    unsigned mask = 0;
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++) {
        const struct request *request = scheduler->active[sequence].request;
        mask |= (unsigned)(request && request->state == state) << sequence;
    }
    return mask;
}

static unsigned idle_sequences(const struct scheduler *scheduler)
{
    unsigned mask = 0;
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        mask |= (unsigned)!scheduler->active[sequence].request << sequence;
    return mask;
}

/* Waits until the later stages have finished the chunks that the first has handed on. */
static void await_lagging(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (scheduler->active[sequence].lags)
            prefill_await(scheduler->engine, scheduler->cache, &scheduler->active[sequence]);
}

/* Whoever submitted the request may free it once on_end is called. */
static void end_request(struct scheduler *scheduler, struct request *request, enum request_state state)
{
    request->state = state;
    mutex_lock(&scheduler->lock);
    scheduler->load.running--;
    mutex_unlock(&scheduler->lock);
    if (request->params.on_end)
        request->params.on_end(request->params.context);
}

/* Frees the sequence of a request whose reply is over. */
static void retire_if_over(struct scheduler *scheduler, struct active_request *active)
{
    if (!active->output.over)
        return;
    await_lagging(scheduler);
    if (!active->output.failed)
        prefix_cache_keep(scheduler->cache, &active->prefill);
    engine_watch_vram(scheduler->engine);
    reply_output_close(&active->output);
    token_list_free(&active->replay);
    struct request *request = active->request;
    active->request = NULL;
    end_request(scheduler, request, active->output.failed ? REQUEST_FAILED : REQUEST_FINISHED);
}

static void cancel_active(struct scheduler *scheduler, struct active_request *active)
{
    reply_output_finish(&active->output, FINISH_CANCELLED);
    retire_if_over(scheduler, active);
}

void scheduler_cancel(struct scheduler *scheduler, struct request *request)
{
    if (!request_has_ended(request) && !scheduler_withdraw(scheduler, request))
        cancel_active(scheduler, &scheduler->active[request->result.sequence]);
}

void scheduler_cancel_running(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (scheduler->active[sequence].request)
            cancel_active(scheduler, &scheduler->active[sequence]);
}

static struct prefill prefill_of(const struct request *request)
{
    return (struct prefill){request->params.prompt, request->params.use_cache, .owner = request->params.owner};
}

static bool should_wait(const struct scheduler *scheduler, const struct request *request)
{
    const struct prefill follower = prefill_of(request);
    const unsigned prefilling = sequences_in(scheduler, REQUEST_PREFILLING);
    for (int sequence = 0; prefilling >> sequence; sequence++)
        if (prefilling >> sequence & 1 && schedule_should_follow(&scheduler->active[sequence].prefill, &follower))
            return true;
    return false;
}

/* The first request of the queue, if it can start now. */
static struct request *dequeue(struct scheduler *scheduler)
{
    mutex_lock(&scheduler->lock);
    struct request *request = scheduler->queue;
    const bool starts = request && idle_sequences(scheduler) && !should_wait(scheduler, request);
    if (starts) {
        scheduler->queue = request->next;
        scheduler->load.waiting--;
        scheduler->load.running++;
    }
    mutex_unlock(&scheduler->lock);
    return starts ? request : NULL;
}

/* Gives a request a sequence, which holds as much of its prompt as the prefix cache has. The model's files are checked
 * again, since it may have waited long. */
static void start(struct scheduler *scheduler, struct request *request)
{
    await_lagging(scheduler);
    const bool same_files = engine_check_files(scheduler->info, &request->failure);
    const struct meter meter = meter_start(scheduler->engine);
    struct prefill prefill = prefill_of(request);
    if (!same_files || !prefix_cache_resume(scheduler->cache, &prefill, idle_sequences(scheduler), &request->failure)) {
        end_request(scheduler, request, REQUEST_FAILED);
        return;
    }
    struct active_request *active = &scheduler->active[prefill.sequence];
    *active = (struct active_request){request, prefill.sequence, .prefill = prefill};
    request->state = REQUEST_PREFILLING;
    reply_output_open(&active->output, scheduler->engine, request);
    request->result.sequence = prefill.sequence;
    request->result.cached = prefill.done;
    request->result.prefill = meter_read(&meter, 1);
    retire_if_over(scheduler, active);
}

static void recover_lost_sequences(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++) {
        struct active_request *active = &scheduler->active[sequence];
        if (!active->request || !engine_is_lost(scheduler->engine, sequence))
            continue;
        await_lagging(scheduler);
        struct error err;
        if (!active->output.over && !recovery_rewind(scheduler->engine, scheduler->cache, active, &err))
            reply_output_fail(&active->output, &err);
        retire_if_over(scheduler, active);
    }
}

/* A decode step needs every stage, so a prompt is pipelined only while no other request runs. */
static void run_chunk(struct scheduler *scheduler, struct active_request *active, unsigned running)
{
    const double seconds = prefill_step(scheduler->engine, scheduler->cache, active, running == 1U << active->sequence);
    schedule_record_chunk(&scheduler->schedule, seconds,
                          active->request->state == REQUEST_DECODING && !active->output.over);
    retire_if_over(scheduler, active);
}

static int list_requests(struct scheduler *scheduler, unsigned sequences, struct active_request **list)
{
    int count = 0;
    for (int sequence = 0; sequences >> sequence; sequence++)
        if (sequences >> sequence & 1)
            list[count++] = &scheduler->active[sequence];
    return count;
}

static void conclude_decode(struct scheduler *scheduler, struct active_request *active)
{
    const size_t generated = active->request->result.generated;
    if (!active->output.over && generated >= active->checkpointed + REPLY_CHECKPOINT_INTERVAL) {
        prefix_cache_keep(scheduler->cache, &active->prefill);
        active->checkpointed = generated;
    }
    retire_if_over(scheduler, active);
}

static void report_step(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++) {
        const struct request *request = scheduler->active[sequence].request;
        if (request && request->params.on_step && !request->params.on_step(request->params.context))
            cancel_active(scheduler, &scheduler->active[sequence]);
    }
}

void scheduler_step(struct scheduler *scheduler)
{
    recover_lost_sequences(scheduler);
    for (struct request *request; (request = dequeue(scheduler));)
        start(scheduler, request);

    const unsigned prefilling = sequences_in(scheduler, REQUEST_PREFILLING);
    const unsigned decoding = sequences_in(scheduler, REQUEST_DECODING);
    const int next_prefill = schedule_next_prefill(&scheduler->schedule, prefilling, decoding);
    /* Hashing the model's files in the background would take memory bandwidth from the step. */
    identity_pause(scheduler->info->identity, true);
    if (next_prefill >= 0) {
        run_chunk(scheduler, &scheduler->active[next_prefill], prefilling | decoding);
    } else if (decoding) {
        struct active_request *batch[MAX_SEQUENCES];
        const int count = list_requests(scheduler, decoding, batch);
        schedule_record_decode(&scheduler->schedule, decode_step(scheduler->engine, &scheduler->policy, batch, count));
        for (int i = 0; i < count; i++)
            conclude_decode(scheduler, batch[i]);
    }
    identity_pause(scheduler->info->identity, false);
    report_step(scheduler);
}

bool scheduler_complete(struct scheduler *scheduler, struct request *request, struct error *err)
{
    if (!scheduler_submit(scheduler, request, err))
        return false;
    while (!request_has_ended(request))
        scheduler_step(scheduler);
    if (request->state == REQUEST_FAILED)
        *err = request->failure;
    return request->state == REQUEST_FINISHED;
}
