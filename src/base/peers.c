#include "base/peers.h"

#include "base/clock.h"
#include "base/network.h"
#include "base/thread.h"

#define SWEEP_SECONDS 1.0

static void *sweep(void *context)
{
    struct peers *peers = context;
    mutex_lock(&peers->lock);
    while (!peers->stopping) {
        const double now = clock_seconds();
        for (const struct peer *peer = peers->first; peer; peer = peer->next)
            if (peer->deadline <= now)
                socket_shut_down(peer->socket);
        condition_wait_for(&peers->stopped, &peers->lock, SWEEP_SECONDS);
    }
    mutex_unlock(&peers->lock);
    return NULL;
}

static void release(struct peers *peers)
{
    condition_destroy(&peers->stopped);
    mutex_destroy(&peers->lock);
}

bool peers_start(struct peers *peers, struct error *err)
{
    *peers = (struct peers){0};
    mutex_init(&peers->lock);
    condition_init(&peers->stopped);
    if (thread_start(&peers->thread, "strata-peers", sweep, peers, err))
        return true;
    release(peers);
    return false;
}

void peers_stop(struct peers *peers)
{
    mutex_lock(&peers->lock);
    peers->stopping = true;
    condition_signal(&peers->stopped);
    mutex_unlock(&peers->lock);
    thread_join(&peers->thread);
    release(peers);
}

void peers_add(struct peers *peers, struct peer *peer)
{
    mutex_lock(&peers->lock);
    peer->next = peers->first;
    peers->first = peer;
    mutex_unlock(&peers->lock);
}

void peers_remove(struct peers *peers, const struct peer *peer)
{
    mutex_lock(&peers->lock);
    struct peer **place = &peers->first;
    while (*place != peer)
        place = &(*place)->next;
    *place = peer->next;
    mutex_unlock(&peers->lock);
}
