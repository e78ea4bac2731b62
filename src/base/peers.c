#include "base/peers.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"

#define SWEEP_SECONDS 1.0

static void set_option(int socket, int level, int option, int value)
{
    setsockopt(socket, level, option, &value, sizeof value);
}

/* A timeout on our own writes would start only once megabytes of buffer are full, and end only once a third of them is
 * free. The system sees every step of the peer's window. */
void peers_limit_stalls(int listener, int seconds)
{
    set_option(listener, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
    set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, MAX(seconds / 2, 1));
    set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, MAX(seconds / 8, 1));
}

static void *sweep(void *context)
{
    struct peers *peers = context;
    mutex_lock(&peers->lock);
    while (!peers->stopping) {
        const double now = clock_seconds();
        for (const struct peer *peer = peers->first; peer; peer = peer->next)
            if (peer->deadline <= now)
                shutdown(peer->socket, SHUT_RDWR);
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
    struct peer **link = &peers->first;
    while (*link != peer)
        link = &(*link)->next;
    *link = peer->next;
    mutex_unlock(&peers->lock);
}
