/* The MPI plug-in: the only file that calls MPI, and always with the host's memory. */
#include <mpi.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "remote/transport/cluster.h"

#define TAG 1

/* MPI can wait only by spinning, which would take a core from the model. So a receiver sleeps between looks, for this
 * part of the time since the last packet. */
#define NAP_FRACTION 0.02
#define SHORTEST_NAP 10e-6
#define LONGEST_NAP 1e-3

#define FAREWELL_SECONDS 0.3

/* One thread at a time calls MPI. */
static struct mutex lock = MUTEX_INIT;

struct sending {
    struct sending *next;
    struct packet *packet;
    MPI_Request request;
};

struct channel {
    struct transport transport;
    int rank;
    struct sending *first, *last;
    double used_at;
};

static bool start(struct cluster_place *place)
{
    int level;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &place->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &place->ranks);
    MPI_Comm machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place->local_rank);
    MPI_Comm_size(machine, &place->local_ranks);
    MPI_Comm_free(&machine);
    return level >= MPI_THREAD_SERIALIZED;
}

static void gather(const void *own, void *all, size_t record_bytes)
{
    MPI_Allgather(own, (int)record_bytes, MPI_BYTE, all, (int)record_bytes, MPI_BYTE, MPI_COMM_WORLD);
}

static void send_packet(struct transport *transport, struct packet *packet)
{
    struct channel *channel = (struct channel *)transport;
    struct sending *sending = malloc(sizeof *sending);
    if (!sending) {
        free(packet);
        return;
    }
    *sending = (struct sending){.packet = packet};
    mutex_lock(&lock);
    *(channel->first ? &channel->last->next : &channel->first) = sending;
    channel->last = sending;
    channel->used_at = clock_seconds();
    MPI_Isend(packet->bytes, (int)packet->length, MPI_BYTE, channel->rank, TAG, MPI_COMM_WORLD, &sending->request);
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): free_what_was_sent completes the request
    mutex_unlock(&lock);
}

static void free_what_was_sent(struct channel *channel)
{
    for (int done; channel->first;) {
        struct sending *sending = channel->first;
        MPI_Test(&sending->request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return;
        channel->first = sending->next;
        channel->used_at = clock_seconds();
        free(sending->packet);
        free(sending);
    }
}

static struct packet *take_packet(struct channel *channel)
{
    int arrived, length;
    MPI_Status status;
    MPI_Iprobe(channel->rank, TAG, MPI_COMM_WORLD, &arrived, &status);
    if (!arrived)
        return NULL;
    MPI_Get_count(&status, MPI_BYTE, &length);
    struct packet *packet = packet_create((size_t)length);
    if (packet)
        MPI_Recv(packet->bytes, length, MPI_BYTE, channel->rank, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    channel->used_at = clock_seconds();
    return packet;
}

static struct packet *receive_packet(struct transport *transport, double seconds)
{
    struct channel *channel = (struct channel *)transport;
    for (const double deadline = clock_seconds() + seconds;;) {
        mutex_lock(&lock);
        free_what_was_sent(channel);
        struct packet *packet = take_packet(channel);
        const double now = clock_seconds(), nap = NAP_FRACTION * (now - channel->used_at);
        mutex_unlock(&lock);
        if (packet || now >= deadline)
            return packet;
        clock_sleep(MIN(MAX(nap, SHORTEST_NAP), LONGEST_NAP));
    }
}

/* What the other rank does not take in time stays with MPI until the process ends. */
static void close_channel(struct transport *transport)
{
    struct channel *channel = (struct channel *)transport;
    for (const double deadline = clock_seconds() + FAREWELL_SECONDS; channel->first && clock_seconds() < deadline;)
        free(receive_packet(transport, LONGEST_NAP));
    free(channel);
}

static const struct transport_ops mpi_ops = {.send = send_packet, .receive = receive_packet, .close = close_channel};

static struct transport *connect_to(int rank)
{
    struct channel *channel = malloc(sizeof *channel);
    if (!channel)
        return NULL;
    *channel = (struct channel){{.ops = &mpi_ops}, .rank = rank};
    return &channel->transport;
}

static void finish(void)
{
    MPI_Finalize();
}

__attribute__((visibility("default")))
const struct cluster_ops strata_cluster = {STRATA_VERSION, start, gather, connect_to, finish};
