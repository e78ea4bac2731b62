/* Generations on their way to the scheduler, first come first served. Connections' threads submit and read them, and
 * one thread runs them. The engine never waits for a slow client: events pile up in the job. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "chat/reply.h"
#include "server/monitor.h"
#include "serving/scheduler.h"

struct queue {
    struct mutex lock;
    struct condition submitted;
    struct job *first;
    int running;
    const atomic_bool *stop;
    struct monitor *monitor;
};

/* A job is dropped when its client leaves, or the server stops. */
enum job_state { JOB_WAITING, JOB_RUNNING, JOB_DONE, JOB_FAILED, JOB_DROPPED };

/* The submitter zeroes it and fills in the task's request, the reply and the wish for logprobs, less the callbacks. */
struct job {
    struct task task;    /* has its result once JOB_DONE, and its failure once JOB_FAILED */
    struct reply *reply; /* NULL if every token is text. It runs on the engine's thread, so as to stop in time */
    bool wants_logprobs;

    /* The engine thread's */
    struct tally counted; /* what the monitor knows of it */
    struct buffer fresh_events;
    struct logprobs fresh_logprobs;

    /* Under the queue's lock */
    struct queue *queue;
    struct job *next;
    struct condition changed;
    enum job_state state;
    struct buffer events, logprobs; /* not yet taken */
    bool cancelled;
};

/* Setting `stop`, which a signal handler may do, drops every job and ends queue_run. */
void queue_init(struct queue *queue, const atomic_bool *stop, struct monitor *monitor);
void queue_destroy(struct queue *queue);
void queue_run(struct queue *queue, struct scheduler *scheduler, const struct engine_info *info);

struct queue_load {
    int running, waiting;
};
struct queue_load queue_load(struct queue *queue);

void queue_submit(struct queue *queue, struct job *job);

/* Waits briefly for news, moves it to the ends of the buffers, and returns the state. `logprobs` gets a struct logprobs
 * for each token of the text. */
enum job_state job_poll(struct job *job, struct buffer *events, struct buffer *logprobs);

struct job_event {
    enum reply_event kind;
    const char *text;
    size_t length;
};

/* Reads the event at `*offset` of what job_poll gave, and moves past it. Returns false at the end. */
bool job_read_event(const struct buffer *events, size_t *offset, struct job_event *event);

/* Cancels the job if need be, and returns once the engine has let go of it. Accepts one that was never submitted. */
void job_release(struct job *job);
