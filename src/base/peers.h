/* Keeps a peer from holding a TCP connection for ever, by sending too little. socket_limit_stalls deals with one
 * that takes no data. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"
#include "base/thread.h"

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
