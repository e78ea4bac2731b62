/* Generations on their way to the scheduler, first come first served. Connections' threads submit and read them, and
 * one thread runs them. The engine never waits for a slow client: text piles up in the job. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/scheduler.h"
#include "server/monitor.h"

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t submitted;
    struct job *first;
    int running;
    const atomic_bool *stop;
    struct monitor *monitor;
};

enum job_state { JOB_WAITING, JOB_RUNNING, JOB_DONE, JOB_FAILED, JOB_DROPPED /* the server is stopping */ };

/* The submitter zeroes it and fills in the task's request, less the callbacks. */
struct job {
    struct task task;     /* has its result once JOB_DONE, and its failure once JOB_FAILED */
    struct tally counted; /* what the monitor knows of it */

    /* Under the queue's lock */
    struct queue *queue;
    struct job *next;
    pthread_cond_t changed;
    enum job_state state;
    struct buffer text; /* not yet taken */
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

/* Waits briefly for news, moves any new text to the end of `text`, and returns the state. */
enum job_state job_poll(struct job *job, struct buffer *text);

/* Cancels the job if need be, and returns once the engine has let go of it. Accepts one that was never submitted. */
void job_release(struct job *job);
