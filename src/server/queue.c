#include "server/queue.h"

#include <malloc.h>
#include <string.h>

#include "base/thread.h"
#include "server/shortage.h"

/* How soon a waiting thread notices what cannot wake it: a signal's flag, or a client that left. */
#define POLL_SECONDS 0.05

void queue_init(struct queue *queue, const atomic_bool *stop, struct monitor *monitor)
{
    *queue = (struct queue){.stop = stop, .monitor = monitor};
    mutex_init(&queue->lock);
    condition_init(&queue->submitted);
}

void queue_destroy(struct queue *queue)
{
    condition_destroy(&queue->submitted);
    mutex_destroy(&queue->lock);
}

static void move_bytes(struct buffer *to, struct buffer *from)
{
    buffer_append(to, from->data, from->length);
    to->failed |= from->failed;
    from->length = 0;
}

/* In a buffer, each event is followed by its text. */
static void add_event(void *context, enum reply_event kind, const char *text, size_t length)
{
    struct job *job = context;
    buffer_append(&job->fresh_events, &(struct job_event){.kind = kind, .length = length}, sizeof(struct job_event));
    buffer_append(&job->fresh_events, text, length);
}

bool job_read_event(const struct buffer *events, size_t *offset, struct job_event *event)
{
    if (*offset == events->length)
        return false;
    memcpy(event, events->data + *offset, sizeof *event);
    event->text = events->data + *offset + sizeof *event;
    *offset += sizeof *event + event->length;
    return true;
}

/* Returns whether the job is still wanted. */
static bool publish(struct job *job, bool with_logprobs)
{
    job->fresh_events.failed |= shortage_take();
    mutex_lock(&job->queue->lock);
    if (with_logprobs)
        buffer_append(&job->logprobs, &job->fresh_logprobs, sizeof job->fresh_logprobs);
    if (job->fresh_events.length)
        condition_signal(&job->changed);
    move_bytes(&job->events, &job->fresh_events);
    const bool wanted = !job->cancelled && !atomic_load(job->queue->stop);
    mutex_unlock(&job->queue->lock);
    return wanted;
}

static void on_logprobs(void *context, const struct logprobs *logprobs)
{
    struct job *job = context;
    job->fresh_logprobs = *logprobs;
}

static bool on_token(void *context, int32_t id, const char *text, size_t length)
{
    struct job *job = context;
    if (!job->reply && length)
        add_event(job, REPLY_TEXT, text, length);
    const bool goes_on = !job->reply || reply_add_token(job->reply, id);
    return publish(job, job->wants_logprobs && (!job->reply || job->reply->token_is_text)) && goes_on;
}

static void connect_job(struct job *job)
{
    job->task.request.on_token = on_token;
    job->task.request.on_logprobs = job->wants_logprobs ? on_logprobs : NULL;
    job->task.request.context = job;
    if (job->reply) {
        job->reply->parser.on_event = add_event;
        job->reply->parser.context = job;
    }
}

static void end_reply(struct job *job)
{
    if (!reply_end(job->reply, &job->task.result, &job->task.failure))
        job->task.state = TASK_FAILED;
    publish(job, false);
}

/* The jobs that the scheduler has: no more than it can run, so that a waiting one can leave without its help. */
struct running {
    struct job *jobs[MAX_DECODE_ROWS];
    int count;
};

static void set_state(struct job *job, enum job_state state)
{
    mutex_lock(&job->queue->lock);
    job->state = state;
    job->queue->running--;
    condition_signal(&job->changed);
    mutex_unlock(&job->queue->lock);
}

static struct job *take_job(struct queue *queue, bool wait)
{
    mutex_lock(&queue->lock);
    if (wait && !queue->first)
        condition_wait_for(&queue->submitted, &queue->lock, POLL_SECONDS);
    struct job *job = atomic_load(queue->stop) ? NULL : queue->first;
    if (job) {
        queue->first = job->next;
        job->state = JOB_RUNNING;
        queue->running++;
    }
    mutex_unlock(&queue->lock);
    return job;
}

static void start_jobs(struct queue *queue, struct scheduler *scheduler, struct running *running, int limit)
{
    for (struct job *job; running->count < limit && (job = take_job(queue, running->count == 0));) {
        connect_job(job);
        if (scheduler_submit(scheduler, &job->task, &job->task.failure))
            running->jobs[running->count++] = job;
        else
            set_state(job, JOB_FAILED);
    }
}

/* Cancels the jobs that are no longer wanted, and hands back all that are over. */
static void end_jobs(struct scheduler *scheduler, struct running *running, const struct engine_info *info)
{
    for (int i = running->count - 1; i >= 0; i--) {
        struct job *job = running->jobs[i];
        if (!publish(job, false))
            scheduler_cancel(scheduler, &job->task);
        if (job->task.state == TASK_DONE && job->reply)
            end_reply(job);
        monitor_count(job->queue->monitor, &job->task, &job->counted);
        if (job->task.state == TASK_UNFINISHED)
            continue;
        running->jobs[i] = running->jobs[--running->count];
        if (job->task.state == TASK_FAILED) {
            set_state(job, JOB_FAILED);
            continue;
        }
        generate_log_result(info, &job->task.result);
        set_state(job, job->task.result.finish == FINISH_CANCELLED ? JOB_DROPPED : JOB_DONE);
    }
}

void queue_run(struct queue *queue, struct scheduler *scheduler, const struct engine_info *info)
{
    struct running running = {0};
    bool was_busy = false;
    while (running.count || !atomic_load(queue->stop)) {
        start_jobs(queue, scheduler, &running, info->sequences);
        if (was_busy && !running.count)
            malloc_trim(0);
        was_busy = running.count > 0;
        scheduler_step(scheduler);
        end_jobs(scheduler, &running, info);
        monitor_refresh(queue->monitor, scheduler);
    }
}

struct queue_load queue_load(struct queue *queue)
{
    mutex_lock(&queue->lock);
    struct queue_load load = {.running = queue->running};
    for (const struct job *job = queue->first; job; job = job->next)
        load.waiting++;
    mutex_unlock(&queue->lock);
    return load;
}

/* The link that points at `job`, or with NULL the one that ends the queue. */
static struct job **find_link(struct queue *queue, const struct job *job)
{
    struct job **link = &queue->first;
    while (*link && *link != job)
        link = &(*link)->next;
    return link;
}

void queue_submit(struct queue *queue, struct job *job)
{
    job->queue = queue;
    condition_init(&job->changed);
    mutex_lock(&queue->lock);
    *find_link(queue, NULL) = job;
    condition_signal(&queue->submitted);
    mutex_unlock(&queue->lock);
}

static void drop_if_waiting(struct job *job)
{
    if (job->state != JOB_WAITING)
        return;
    *find_link(job->queue, job) = job->next;
    job->state = JOB_DROPPED;
}

enum job_state job_poll(struct job *job, struct buffer *events, struct buffer *logprobs)
{
    struct queue *queue = job->queue;
    mutex_lock(&queue->lock);
    if (job->state <= JOB_RUNNING && job->events.length == 0)
        condition_wait_for(&job->changed, &queue->lock, POLL_SECONDS);
    if (atomic_load(queue->stop))
        drop_if_waiting(job);
    move_bytes(events, &job->events);
    move_bytes(logprobs, &job->logprobs);
    const enum job_state state = job->state;
    mutex_unlock(&queue->lock);
    return state;
}

void job_release(struct job *job)
{
    struct queue *queue = job->queue;
    if (!queue)
        return;
    mutex_lock(&queue->lock);
    job->cancelled = true;
    drop_if_waiting(job);
    while (job->state == JOB_RUNNING)
        condition_wait(&job->changed, &queue->lock);
    mutex_unlock(&queue->lock);
    condition_destroy(&job->changed);
    buffer_free(&job->fresh_events);
    buffer_free(&job->events);
    buffer_free(&job->logprobs);
}
