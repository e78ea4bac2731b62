#include "remote/transport/loopback.h"

#include "base/thread.h"

struct end {
    struct transport transport;
    struct loopback *loopback;
    struct end *other;
    struct packet_queue inbox;
    struct condition filled;
};

struct loopback {
    struct mutex lock;
    struct end ends[2];
    int open_ends;
};

static void send_packet(struct transport *transport, struct packet *packet)
{
    struct end *end = (struct end *)transport;
    mutex_lock(&end->loopback->lock);
    packet_queue_push(&end->other->inbox, packet);
    condition_signal(&end->other->filled);
    mutex_unlock(&end->loopback->lock);
}

static struct packet *receive_packet(struct transport *transport, double seconds)
{
    struct end *end = (struct end *)transport;
    mutex_lock(&end->loopback->lock);
    if (!end->inbox.first)
        condition_wait_for(&end->filled, &end->loopback->lock, seconds);
    struct packet *packet = packet_queue_pop(&end->inbox);
    mutex_unlock(&end->loopback->lock);
    return packet;
}

static void close_end(struct transport *transport)
{
    struct loopback *loopback = ((struct end *)transport)->loopback;
    mutex_lock(&loopback->lock);
    const bool is_last = --loopback->open_ends == 0;
    mutex_unlock(&loopback->lock);
    if (!is_last)
        return;
    for (int i = 0; i < 2; i++) {
        packet_queue_clear(&loopback->ends[i].inbox);
        condition_destroy(&loopback->ends[i].filled);
    }
    mutex_destroy(&loopback->lock);
    free(loopback);
}

static const struct transport_ops loopback_ops = {.send = send_packet, .receive = receive_packet, .close = close_end};

bool loopback_open(struct transport *ends[2], struct error *err)
{
    struct loopback *loopback = malloc(sizeof *loopback);
    if (!loopback)
        return error_no_memory(err, "the loopback bridge");
    mutex_init(&loopback->lock);
    loopback->open_ends = 2;
    for (int i = 0; i < 2; i++) {
        struct end *end = &loopback->ends[i];
        *end = (struct end){{&loopback_ops, "the loopback bridge"}, loopback, .other = &loopback->ends[1 - i]};
        condition_init(&end->filled);
        ends[i] = &end->transport;
    }
    return true;
}
