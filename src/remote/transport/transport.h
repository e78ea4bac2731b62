/* Carries packets between a coordinator and a stage, in order. A transport may lose packets, and let strangers in:
 * remote/connection.h deals with both. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include "base/error.h"

/* No packet is longer. Small ones let encryption, the cable and decryption work at the same time. */
#define PACKET_BYTES (64 << 10)

struct packet {
    struct packet *next; /* for whoever holds it */
    uint64_t peer;       /* the connection that it came by, or is to go by */
    size_t length;
    uint8_t bytes[];
};

/* NULL if out of memory. It is given up with free. */
static inline struct packet *packet_create(size_t length)
{
    struct packet *packet = malloc(sizeof *packet + length);
    if (packet)
        *packet = (struct packet){.length = length};
    return packet;
}

/* Start from {0}. */
struct packet_queue {
    struct packet *first, *last;
};

static inline void packet_queue_push(struct packet_queue *queue, struct packet *packet)
{
    packet->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = packet;
    queue->last = packet;
}

/* NULL if it is empty. */
static inline struct packet *packet_queue_pop(struct packet_queue *queue)
{
    struct packet *packet = queue->first;
    if (packet)
        queue->first = packet->next;
    return packet;
}

static inline void packet_queue_clear(struct packet_queue *queue)
{
    while (queue->first)
        free(packet_queue_pop(queue));
}

struct transport;

/* One thread receives and redials. Any may send. */
struct transport_ops {
    /* Takes over the packet, and does not wait. */
    void (*send)(struct transport *transport, struct packet *packet);

    /* NULL after that long at the most. */
    struct packet *(*receive)(struct transport *transport, double seconds);

    /* Gives up a stage's connection for a new one. NULL where there are no connections. */
    void (*redial)(struct transport *transport);

    void (*close)(struct transport *transport);
};

struct transport {
    const struct transport_ops *ops;
    char name[128]; /* of the other end, for people */
};
