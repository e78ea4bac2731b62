#include "serving/prefix_cache/store_queue.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"

struct store_queue {
    const struct folder *folder;
    struct model_names names;

    /* The thread takes what lies between `written` and `queued`. A checkpoint is in there at most once. */
    struct checkpoint *items[MAX_CHECKPOINTS];
    struct counter queued, written;
    struct thread thread;
};

/* Ends at a NULL in the queue. */
static void *write_items(void *argument)
{
    struct store_queue *queue = argument;
    bool failing = false;
    for (unsigned done = 0;; done++) {
        counter_await(&queue->queued, done, 0);
        struct checkpoint *checkpoint = queue->items[done % MAX_CHECKPOINTS];
        if (!checkpoint)
            return NULL;
        struct error err;
        struct fingerprint model;
        const bool ok = queue->names.whole(queue->names.context, INFINITY, &model, &err) &&
                        folder_store(queue->folder, &model, checkpoint, &err);
        if (!ok && !failing)
            log_warning("a checkpoint was not saved to disk: %s", err.message);
        failing = !ok;
        checkpoint->busy = false;
        counter_add(&queue->written, 1);
    }
}

static void enqueue(struct store_queue *queue, struct checkpoint *checkpoint)
{
    queue->items[queue->queued.value % MAX_CHECKPOINTS] = checkpoint;
    counter_add(&queue->queued, 1);
}

void store_queue_add(struct store_queue *queue, struct checkpoint *checkpoint)
{
    if (!atomic_exchange(&checkpoint->busy, true))
        enqueue(queue, checkpoint);
}

bool store_queue_is_empty(const struct store_queue *queue)
{
    return queue->written.value == queue->queued.value;
}

void store_queue_flush(struct store_queue *queue)
{
    for (unsigned written = queue->written.value; written != queue->queued.value;)
        written = counter_await(&queue->written, written, 0);
}

struct store_queue *store_queue_open(const struct folder *folder, struct model_names names, struct error *err)
{
    struct store_queue *queue = calloc(1, sizeof *queue);
    if (!queue) {
        (void)error_no_memory(err, "the prefix cache");
        return NULL;
    }
    queue->folder = folder;
    queue->names = names;
    if (thread_start(&queue->thread, "cache-writer", write_items, queue, err))
        return queue;
    free(queue);
    return NULL;
}

void store_queue_close(struct store_queue *queue)
{
    if (!queue)
        return;
    store_queue_flush(queue);
    enqueue(queue, NULL);
    thread_join(&queue->thread);
    free(queue);
}
