#include "serving/scheduler.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/numbers.h"
#include "engine/status.h"
#include "serving/decode.h"
#include "serving/meter.h"
#include "serving/schedule.h"

/* Tokens between the checkpoints of a long reply. */
#define REPLY_CHECKPOINT_INTERVAL 4096

/* How often one request may go on after a stage has been away. */
#define MOST_REPLAYS 3

/* The task that has a sequence. */
struct slot {
    struct reading reading;
    struct decoder decoder;
    size_t checkpointed; /* tokens of the reply */

    /* The prompt and the reply so far, while they are read again because a stage has lost them. */
    struct token_list replay;
    int replays;
};

struct scheduler {
    struct engine *engine;
    const struct engine_info *info;
    struct prefix_cache *cache;
    struct task *waiting;
    struct slot slots[MAX_DECODE_ROWS];
    struct schedule schedule;
    struct draft_policy policy;
    struct slot *lagging; /* whose prompt the later stages may still be reading */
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
    scheduler->cache = prefix_cache_open(engine, options, err);
    if (scheduler->cache)
        return scheduler;
    free(scheduler);
    return NULL;
}

/* The link that points at `task`, or else the one that ends the line. */
static struct task **find_link(struct scheduler *scheduler, const struct task *task)
{
    struct task **link = &scheduler->waiting;
    while (*link && *link != task)
        link = &(*link)->next;
    return link;
}

bool scheduler_submit(struct scheduler *scheduler, struct task *task, struct error *err)
{
    if (!engine_check_files(scheduler->info, err) ||
        !generate_check_prompt(scheduler->info, &task->request.prompt, err))
        return false;
    /* Field by field, since other threads may be reading the request. */
    task->state = TASK_UNFINISHED;
    task->result = (struct generation_result){0};
    task->failure = (struct error){0};
    task->next = NULL;
    *find_link(scheduler, NULL) = task;
    return true;
}

/* A sequence that is lost gets another chance, from `recover`. */
static void fail_unless_lost(struct scheduler *scheduler, struct slot *slot, const struct error *err)
{
    if (!engine_is_lost(scheduler->engine, slot->reading.sequence))
        writer_fail(&slot->decoder.writer, err);
}

/* Waits for the prompt that lags, whose cost that is. */
static void settle(struct scheduler *scheduler)
{
    struct slot *slot = scheduler->lagging;
    if (!slot)
        return;
    scheduler->lagging = NULL;
    struct writer *writer = &slot->decoder.writer;
    const struct meter meter = meter_start(scheduler->engine);
    struct error err;
    if (!prefix_cache_settle(scheduler->cache, &err))
        fail_unless_lost(scheduler, slot, &err);
    const struct phase cost = meter_read(&meter, 1);
    phase_add(&writer->task->result.prompt, &cost);
}

/* Frees the sequence of a reply that is over. */
static void retire(struct scheduler *scheduler, int sequence)
{
    struct slot *slot = &scheduler->slots[sequence];
    struct writer *writer = &slot->decoder.writer;
    settle(scheduler);
    if (!writer->failed)
        prefix_cache_keep(scheduler->cache, &slot->reading);
    engine_watch_vram(scheduler->engine);
    writer_close(writer);
    token_list_free(&slot->replay);
    writer->task->state = writer->failed ? TASK_FAILED : TASK_DONE;
    scheduler->schedule.sequences[sequence] = IDLE;
}

void scheduler_cancel(struct scheduler *scheduler, struct task *task)
{
    if (task->state != TASK_UNFINISHED)
        return;
    struct task **link = find_link(scheduler, task);
    if (*link) {
        *link = task->next;
        task->result.finish = FINISH_CANCELLED;
        task->state = TASK_DONE;
        return;
    }
    writer_finish(&scheduler->slots[task->result.sequence].decoder.writer, FINISH_CANCELLED);
    retire(scheduler, task->result.sequence);
}

void scheduler_close(struct scheduler *scheduler)
{
    if (!scheduler)
        return;
    while (scheduler->waiting)
        scheduler_cancel(scheduler, scheduler->waiting);
    for (int sequence = 0; sequence < MAX_DECODE_ROWS; sequence++)
        if (scheduler->schedule.sequences[sequence] != IDLE)
            scheduler_cancel(scheduler, scheduler->slots[sequence].decoder.writer.task);
    prefix_cache_close(scheduler->cache);
    free(scheduler);
}

static unsigned busy_sequences(const struct scheduler *scheduler)
{
    return schedule_mask(&scheduler->schedule, MAX_DECODE_ROWS, READING) |
           schedule_mask(&scheduler->schedule, MAX_DECODE_ROWS, DECODING);
}

size_t scheduler_cache_bytes(const struct scheduler *scheduler)
{
    return prefix_cache_bytes(scheduler->cache);
}

bool scheduler_busy(const struct scheduler *scheduler)
{
    return scheduler->waiting || busy_sequences(scheduler);
}

static struct reading reading_of(const struct generation *request)
{
    return (struct reading){request->prompt, request->use_cache, .owner = request->owner};
}

static bool should_wait(const struct scheduler *scheduler, const struct generation *request)
{
    const struct reading reading = reading_of(request);
    for (int sequence = 0; sequence < MAX_DECODE_ROWS; sequence++)
        if (scheduler->schedule.sequences[sequence] == READING &&
            schedule_should_follow(&scheduler->slots[sequence].reading, &reading))
            return true;
    return false;
}

static void start(struct scheduler *scheduler, struct task *task, unsigned idle)
{
    settle(scheduler);
    const struct meter meter = meter_start(scheduler->engine);
    struct reading reading = reading_of(&task->request);
    if (!prefix_cache_resume(scheduler->cache, &reading, idle, &task->failure)) {
        task->state = TASK_FAILED;
        return;
    }
    struct slot *slot = &scheduler->slots[reading.sequence];
    *slot = (struct slot){reading, .decoder = {.sequence = reading.sequence}};
    scheduler->schedule.sequences[reading.sequence] = READING;
    writer_open(&slot->decoder.writer, scheduler->engine, task);
    task->result.sequence = reading.sequence;
    task->result.cached = reading.done;
    task->result.prompt = meter_read(&meter, 1);
    if (slot->decoder.writer.over)
        retire(scheduler, reading.sequence);
}

static void admit(struct scheduler *scheduler)
{
    while (scheduler->waiting) {
        struct task *task = scheduler->waiting;
        const unsigned idle = schedule_mask(&scheduler->schedule, scheduler->info->sequences, IDLE);
        if (!idle || should_wait(scheduler, &task->request))
            return;
        scheduler->waiting = task->next;
        start(scheduler, task, idle);
    }
}

/* Writes the first token, after the prompt's last step of `rows`. Returns the time in the callback. */
static double begin_reply(struct scheduler *scheduler, struct slot *slot, int rows)
{
    struct writer *writer = &slot->decoder.writer;
    if (writer->task->request.reply.max_tokens == 0) {
        writer_finish(writer, FINISH_MAX_TOKENS);
        return 0;
    }
    const double callback_seconds = writer_advance(writer, rows - 1, &slot->reading.prompt);
    struct error err;
    if (!writer->failed && scheduler->info->has_draft_layer &&
        !engine_draft(scheduler->engine, &(struct draft){.next = writer->next}, &err))
        writer_fail(writer, &err);
    scheduler->schedule.sequences[slot->reading.sequence] = DECODING;
    return callback_seconds;
}

/* A reply is read again in decode steps, as it was written, so that it goes on with the same bits. Returns the rows. */
static int replay_decode(struct scheduler *scheduler, struct slot *slot, struct error *err)
{
    struct reading *reading = &slot->reading;
    const size_t left = slot->replay.count - reading->done, rows = MIN(left, MAX_DECODE_ROWS);
    const struct feed feed = {reading->sequence, slot->replay.ids + reading->done, (int)rows, STEP_DECODE,
                              .upcoming = left - rows};
    if (!engine_step(scheduler->engine, &feed, err))
        return 0;
    reading->done += rows;
    return feed.count;
}

static void end_replay(struct scheduler *scheduler, struct slot *slot)
{
    token_list_free(&slot->replay);
    scheduler->schedule.sequences[slot->reading.sequence] = DECODING;
}

/* Returns the chunk's seconds. */
static double read_chunk(struct scheduler *scheduler, struct slot *slot)
{
    struct writer *writer = &slot->decoder.writer;
    struct reading *reading = &slot->reading;
    const struct generation *request = &writer->task->request;
    if (writer->over)
        return 0;
    const size_t total = MAX(reading->prompt.count, slot->replay.count);
    if (request->on_prompt && !request->on_prompt(request->context, reading->done, total)) {
        writer_finish(writer, FINISH_CANCELLED);
        return 0;
    }
    struct meter meter = meter_start(scheduler->engine);
    struct error err;
    /* A decode step needs every stage, so a prompt is pipelined only while nobody else is waiting for one. */
    const bool alone = busy_sequences(scheduler) == 1U << reading->sequence;
    const int rows = reading->done < reading->prompt.count ? prefix_cache_read(scheduler->cache, reading, alone, &err)
                                                           : replay_decode(scheduler, slot, &err);
    scheduler->lagging = rows && alone && reading->done < reading->prompt.count ? slot : NULL;
    if (!rows)
        fail_unless_lost(scheduler, slot, &err);
    else if (reading->done == slot->replay.count)
        end_replay(scheduler, slot);
    else if (reading->done == total)
        meter.started += begin_reply(scheduler, slot, rows);
    struct phase cost = meter_read(&meter, 1);
    cost.tokens = (size_t)rows;
    phase_add(&writer->task->result.prompt, &cost);
    return cost.seconds;
}

static void prefill(struct scheduler *scheduler, int sequence)
{
    const double seconds = read_chunk(scheduler, &scheduler->slots[sequence]);
    if (scheduler->slots[sequence].decoder.writer.over)
        retire(scheduler, sequence);
    schedule_record_chunk(&scheduler->schedule, sequence, seconds);
}

static void decode(struct scheduler *scheduler)
{
    struct decoder *decoders[MAX_DECODE_ROWS];
    int count = 0;
    for (int sequence = 0; sequence < MAX_DECODE_ROWS; sequence++)
        if (scheduler->schedule.sequences[sequence] == DECODING)
            decoders[count++] = &scheduler->slots[sequence].decoder;
    if (count)
        schedule_record_decode(&scheduler->schedule,
                               decode_step(scheduler->engine, &scheduler->policy, decoders, count));
    for (int i = 0; i < count; i++) {
        struct slot *slot = &scheduler->slots[decoders[i]->sequence];
        const size_t generated = decoders[i]->writer.task->result.generated;
        if (decoders[i]->writer.over) {
            retire(scheduler, decoders[i]->sequence);
        } else if (generated >= slot->checkpointed + REPLY_CHECKPOINT_INTERVAL) {
            prefix_cache_keep(scheduler->cache, &slot->reading);
            slot->checkpointed = generated;
        }
    }
}

/* Takes a lost sequence back to its last checkpoint, once the stage is there again. */
static bool rewind_slot(struct scheduler *scheduler, struct slot *slot, struct error *err)
{
    const int sequence = slot->reading.sequence;
    const struct token_list *held = engine_tokens(scheduler->engine, sequence);
    if (++slot->replays > MOST_REPLAYS)
        return error_set(err, ERROR_AWAY, "a stage went away %d times during this request; see the log", slot->replays);
    for (size_t i = 0; scheduler->schedule.sequences[sequence] == DECODING && i < held->count; i++)
        if (!token_list_append(&slot->replay, held->ids[i], err))
            return false;
    struct reading again = slot->reading;
    again.prompt = slot->replay.count ? slot->replay : again.prompt;
    if (!prefix_cache_resume(scheduler->cache, &again, 1U << sequence, err))
        return false;
    log_info("a stage was away; going on from token %zu of %zu", again.done, again.prompt.count);
    slot->reading.done = again.done;
    scheduler->schedule.sequences[sequence] = READING;
    return true;
}

static void recover(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < MAX_DECODE_ROWS; sequence++) {
        struct slot *slot = &scheduler->slots[sequence];
        if (scheduler->schedule.sequences[sequence] == IDLE || !engine_is_lost(scheduler->engine, sequence))
            continue;
        settle(scheduler);
        struct error err;
        if (!slot->decoder.writer.over && !rewind_slot(scheduler, slot, &err))
            writer_fail(&slot->decoder.writer, &err);
        if (slot->decoder.writer.over)
            retire(scheduler, sequence);
    }
}

void scheduler_step(struct scheduler *scheduler)
{
    recover(scheduler);
    admit(scheduler);
    const int reader = schedule_next_reader(&scheduler->schedule);
    identity_pause(scheduler->info->identity, true);
    if (reader < 0)
        decode(scheduler);
    else
        prefill(scheduler, reader);
    identity_pause(scheduler->info->identity, false);
}
