/* Keeps a peer from holding a TCP connection for ever, by taking no data or by sending too little. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/thread.h"

/* Has the system end a connection of this listening socket once its peer has taken none of the waiting data for that
 * long, or has vanished. A connection on which nothing waits to be sent may stay quiet. */
void peers_limit_stalls(int listener, int seconds);

/* A connection that is shut down at its deadline, which wakes the thread that waits on it. */
struct peer {
    int socket;
    _Atomic double deadline; /* by clock_seconds, or INFINITY. Any thread may move it */
    struct peer *next;
};

/* Has a thread that looks at the deadlines every second. Any thread may add and remove. */
struct peers {
    struct thread thread;
    struct mutex lock;
    struct condition stopped;
    bool stopping;
    struct peer *first;
};

bool peers_start(struct peers *peers, struct error *err);
void peers_stop(struct peers *peers);

/* The peer is borrowed, and must be removed before its socket is closed. */
void peers_add(struct peers *peers, struct peer *peer);
void peers_remove(struct peers *peers, const struct peer *peer);
