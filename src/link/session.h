/* Shared by line.c, which has what a line's users call, and keeper.c, which is its thread. */
#pragma once

#include <pthread.h>

#include "link/line.h"

struct line {
    struct transport *transport;
    enum line_role role;
    struct greeting greeting;
    char name[192];
    pthread_t keeper;

    pthread_mutex_t lock; /* of all that follows */
    pthread_cond_t changed;
    bool closing;
    const atomic_bool *stop;
    struct terms terms; /* the driver's */

    struct session {
        uint64_t id; /* 0 between sessions */
        uint64_t peer;
        uint32_t sent, received;
        bool ready, joined;
        struct packet_queue inbox;
        size_t bytes_read; /* of its first packet */
        double heard_at, worked_at;
    } session;
    bool reader_waits;

    /* Of the last session that ended. */
    char reason[800];
    bool dismissed;
    double lost_at; /* when one that was joined gave its last sign of life; infinite before the first */

    /* While the stage dials. */
    bool dialling, refused;
    uint64_t offer;
    double offered_at;
    struct error refusal;
};

static inline double line_timeout(const struct line *line)
{
    return line->terms.timeout_ms / 1000.0;
}

static inline bool line_is_stopped(const struct line *line)
{
    return line->stop && atomic_load(line->stop);
}

/* The thread; it takes the line. */
void *line_keep(void *argument);

/* The rest needs the lock. The packet has room for a header, which this fills in. */
void session_send(struct line *line, enum packet_kind kind, struct packet *packet);
void session_say(struct line *line, enum packet_kind kind, const void *body, size_t length);

/* Ends the session, if there is one, and tells the other side. */
void session_leave(struct line *line, enum packet_kind kind, const char *reason);
