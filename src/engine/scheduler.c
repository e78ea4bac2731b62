#include "engine/scheduler.h"

#include <stdlib.h>

#include "engine/decode.h"
#include "engine/meter.h"
#include "engine/turns.h"

/* Tokens between the checkpoints of a long reply. */
#define REPLY_CHECKPOINT_INTERVAL 4096

/* The task that has a sequence. */
struct slot {
    struct reading reading;
    struct decoder decoder;
    size_t checkpointed; /* tokens of the reply */
};

struct scheduler {
    struct engine *engine;
    const struct engine_info *info;
    struct conversations *cache;
    struct task *waiting;
    struct slot slots[WINDOW_ROWS];
    struct turns turns;
    struct draft_policy policy;
    struct slot *lagging; /* whose prompt the later stages may still be reading */
};

struct scheduler *scheduler_open(struct engine *engine, const struct options *options, struct error *err)
{
    struct scheduler *scheduler = calloc(1, sizeof *scheduler);
    if (!scheduler) {
        (void)error_no_memory(err, "the scheduler");
        return NULL;
    }
    scheduler->engine = engine;
    scheduler->info = engine_info(engine);
    scheduler->cache = conversations_open(engine, options, err);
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
    if (!generate_check_prompt(scheduler->info, &task->request.prompt, err))
        return false;
    *task = (struct task){.request = task->request, .state = TASK_UNFINISHED};
    *find_link(scheduler, NULL) = task;
    return true;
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
    if (!conversations_settle(scheduler->cache, &err))
        writer_fail(writer, &err);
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
        conversations_keep(scheduler->cache, &slot->reading);
    writer_close(writer);
    writer->task->state = writer->failed ? TASK_FAILED : TASK_DONE;
    scheduler->turns.sequences[sequence] = IDLE;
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
    for (int sequence = 0; sequence < WINDOW_ROWS; sequence++)
        if (scheduler->turns.sequences[sequence] != IDLE)
            scheduler_cancel(scheduler, scheduler->slots[sequence].decoder.writer.task);
    conversations_close(scheduler->cache);
    free(scheduler);
}

static unsigned busy_sequences(const struct scheduler *scheduler)
{
    return turns_mask(&scheduler->turns, WINDOW_ROWS, READING) | turns_mask(&scheduler->turns, WINDOW_ROWS, DECODING);
}

size_t scheduler_cache_bytes(const struct scheduler *scheduler)
{
    return conversations_bytes(scheduler->cache);
}

bool scheduler_busy(const struct scheduler *scheduler)
{
    return scheduler->waiting || busy_sequences(scheduler);
}

static bool should_wait(const struct scheduler *scheduler, const struct generation *request)
{
    for (int sequence = 0; request->use_cache && sequence < WINDOW_ROWS; sequence++)
        if (scheduler->turns.sequences[sequence] == READING &&
            turns_should_follow(&scheduler->slots[sequence].reading, &request->prompt))
            return true;
    return false;
}

static void start(struct scheduler *scheduler, struct task *task, unsigned idle)
{
    settle(scheduler);
    const struct meter meter = meter_start(scheduler->engine);
    struct reading reading = {task->request.prompt, .use_cache = task->request.use_cache};
    if (!conversations_resume(scheduler->cache, &reading, idle, &task->failure)) {
        task->state = TASK_FAILED;
        return;
    }
    struct slot *slot = &scheduler->slots[reading.sequence];
    *slot = (struct slot){reading, .decoder = {.sequence = reading.sequence}};
    scheduler->turns.sequences[reading.sequence] = READING;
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
        const unsigned idle = turns_mask(&scheduler->turns, scheduler->info->sequences, IDLE);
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
    scheduler->turns.sequences[slot->reading.sequence] = DECODING;
    return callback_seconds;
}

/* Returns the chunk's seconds. */
static double read_chunk(struct scheduler *scheduler, struct slot *slot)
{
    struct writer *writer = &slot->decoder.writer;
    struct reading *reading = &slot->reading;
    const struct generation *request = &writer->task->request;
    if (writer->over)
        return 0;
    if (request->on_prompt && !request->on_prompt(request->context, reading->done, reading->prompt.count)) {
        writer_finish(writer, FINISH_CANCELLED);
        return 0;
    }
    struct meter meter = meter_start(scheduler->engine);
    struct error err;
    /* A window needs every stage, so a prompt is pipelined only while nobody else is waiting for one. */
    const bool alone = busy_sequences(scheduler) == 1U << reading->sequence;
    const int rows = conversations_read(scheduler->cache, reading, alone, &err);
    scheduler->lagging = rows && alone && reading->done < reading->prompt.count ? slot : NULL;
    if (!rows)
        writer_fail(writer, &err);
    else if (reading->done == reading->prompt.count)
        meter.started += begin_reply(scheduler, slot, rows);
    struct phase cost = meter_read(&meter, 1);
    cost.tokens = (size_t)rows;
    phase_add(&writer->task->result.prompt, &cost);
    return cost.seconds;
}

static void decode(struct scheduler *scheduler)
{
    struct decoder *decoders[WINDOW_ROWS];
    int count = 0;
    for (int sequence = 0; sequence < WINDOW_ROWS; sequence++)
        if (scheduler->turns.sequences[sequence] == DECODING)
            decoders[count++] = &scheduler->slots[sequence].decoder;
    if (count)
        turns_record_window(&scheduler->turns, decode_step(scheduler->engine, &scheduler->policy, decoders, count));
    for (int i = 0; i < count; i++) {
        struct slot *slot = &scheduler->slots[decoders[i]->sequence];
        const size_t generated = decoders[i]->writer.task->result.generated;
        if (decoders[i]->writer.over) {
            retire(scheduler, decoders[i]->sequence);
        } else if (generated >= slot->checkpointed + REPLY_CHECKPOINT_INTERVAL) {
            conversations_keep(scheduler->cache, &slot->reading);
            slot->checkpointed = generated;
        }
    }
}

void scheduler_step(struct scheduler *scheduler)
{
    admit(scheduler);
    const int reader = turns_next_reader(&scheduler->turns);
    if (reader < 0) {
        decode(scheduler);
        return;
    }
    const double seconds = read_chunk(scheduler, &scheduler->slots[reader]);
    if (scheduler->slots[reader].decoder.writer.over)
        retire(scheduler, reader);
    turns_record_chunk(&scheduler->turns, reader, seconds);
}
