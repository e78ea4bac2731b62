#include "remote/rpc_client.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

/* Its part of a saved state is empty, but a chain without any would be taken for one that can be cut anywhere. */
#define PLACEHOLDER_BYTES 64

#define MOST_ECHOES 15
#define ECHO_SECONDS 0.1

struct remote {
    struct stage base;
    struct connection *connection;
    struct remote_setup setup;
    int decode_parts;

    /* As the stage last told. */
    struct expert_counts counts, counts_before; /* the latter in earlier sessions */
    struct stage_report report;
    uint8_t heat[];
};

static struct remote *remote_of(struct stage *base)
{
    return (struct remote *)base;
}

static void tell(struct remote *remote, const struct rpc *rpc, const void *body, size_t length)
{
    connection_write(remote->connection, (struct bytes[]){{rpc, sizeof *rpc}, {body, length}}, 2);
}

static size_t residual_bytes(const struct remote *remote, const struct stage_input *input)
{
    return sizeof(float) * remote->setup.row_values * stage_input_rows(input);
}

static void clear_placeholder(const struct stage *base, void *state)
{
    if (state)
        memset(state, 0, base->state_bytes);
}

static void post(struct stage *base, const struct stage_input *input)
{
    struct rpc rpc = {RPC_RUN,
                      input->count,
                      .is_prefill = input->kind == STEP_PREFILL,
                      .tentative = input->tentative,
                      .upcoming = input->upcoming,
                      .snapshot_count = input->snapshot_count};
    struct bytes pieces[MAX_DECODE_ROWS + 2] = {{&rpc, sizeof rpc}};
    for (int i = 0; i < input->count; i++) {
        const struct stage_part *part = &input->parts[i];
        rpc.parts[i] = (struct rpc_segment){part->sequence, part->position, part->rows};
        pieces[1 + i] = (struct bytes){part->tokens + part->position, sizeof(int32_t) * (part->rows + input->upcoming)};
    }
    for (int i = 0; i < input->snapshot_count; i++) {
        rpc.snapshots[i] = input->snapshots[i].rows;
        clear_placeholder(base, input->snapshots[i].state);
    }
    pieces[1 + input->count] = (struct bytes){input->incoming, residual_bytes(remote_of(base), input)};
    connection_write(remote_of(base)->connection, pieces, input->count + 2);
}

static bool read_summary(struct remote *remote, struct summary *summary, struct error *err)
{
    if (!connection_read(remote->connection, summary, sizeof *summary, err))
        return false;
    remote->counts = summary->counts;
    return !summary->has_report || (connection_read(remote->connection, &remote->report, sizeof remote->report, err) &&
                                    connection_read(remote->connection, remote->heat, remote->setup.experts, err));
}

static bool run(struct stage *base, const struct stage_input *input, struct error *err)
{
    struct remote *remote = remote_of(base);
    remote->decode_parts = input->count;
    struct summary summary;
    return read_summary(remote, &summary, err) &&
           connection_read(remote->connection, input->outgoing, residual_bytes(remote, input), err);
}

/* If one of the operations without a reply is lost, so is the session, and the next step fails. */
static bool commit(struct stage *base, const int *kept, struct error *err)
{
    (void)err;
    struct rpc rpc = {RPC_COMMIT, .count = remote_of(base)->decode_parts};
    for (int i = 0; i < rpc.count; i++)
        rpc.parts[i].rows = kept[i];
    tell(remote_of(base), &rpc, NULL, 0);
    return true;
}

static struct rpc about(enum rpc_kind kind, int sequence, int rows)
{
    return (struct rpc){kind, 1, .parts = {{sequence, .rows = rows}}};
}

static void truncate_sequence(struct stage *base, int sequence, int count)
{
    const struct rpc rpc = about(RPC_TRUNCATE, sequence, count);
    tell(remote_of(base), &rpc, NULL, 0);
}

/* The stage has given the checkpoints of snapshots their pages already. */
static bool save(struct stage *base, const struct stage_saving *saving, struct error *err)
{
    (void)err;
    clear_placeholder(base, saving->state);
    const struct rpc rpc = about(RPC_SAVE, saving->sequence, saving->count);
    if (saving->count && (saving->state || !remote_of(base)->setup.is_recurrent))
        tell(remote_of(base), &rpc, NULL, 0);
    return true;
}

static bool holds(struct stage *base, const int32_t *tokens, int count, bool *held, struct error *err)
{
    const struct rpc rpc = about(RPC_HOLDS, 0, count);
    tell(remote_of(base), &rpc, tokens, sizeof *tokens * count);
    int32_t answer = 0;
    const bool answered = connection_read(remote_of(base)->connection, &answer, sizeof answer, err);
    *held = answer == 1;
    return answered;
}

static bool restore(struct stage *base, const struct stage_restoration *saved, struct error *err)
{
    (void)err;
    const struct rpc rpc = about(RPC_RESTORE, saved->sequence, saved->count);
    tell(remote_of(base), &rpc, saved->tokens, sizeof *saved->tokens * saved->count);
    return true;
}

static void set_cpu_share(struct stage *base, double share)
{
    tell(remote_of(base), &(struct rpc){RPC_CPU_SHARE, .cpu_share = (float)share}, NULL, 0);
}

static struct expert_counts count_experts(struct stage *base)
{
    struct expert_counts counts = remote_of(base)->counts_before;
    expert_counts_add(&counts, &remote_of(base)->counts);
    return counts;
}

static void give_report(struct stage *base, struct stage_report *report, uint8_t *heat)
{
    *report = remote_of(base)->report;
    if (heat)
        memcpy(heat, remote_of(base)->heat, remote_of(base)->setup.experts);
}

static bool check(struct stage *base, struct error *err)
{
    return connection_check(remote_of(base)->connection, err);
}

static bool rejoin(struct stage *base, bool *is_new, struct error *err)
{
    struct remote *remote = remote_of(base);
    if (!connection_join(remote->connection, is_new, err))
        return false;
    if (!*is_new)
        return true;
    remote->counts_before = count_experts(base);
    remote->counts = (struct expert_counts){0};
    tell(remote, &(struct rpc){.kind = RPC_REPORT}, NULL, 0);
    struct summary summary;
    if (!read_summary(remote, &summary, err))
        return false;
    base->rounding = (struct rounding){summary.decode_differs, summary.has_tiles};
    return true;
}

static void close_remote(struct stage *base)
{
    struct remote *remote = remote_of(base);
    connection_close(remote->connection, NULL);
    if (remote->setup.after_close)
        remote->setup.after_close(remote->setup.context);
    free(remote);
}

static const struct stage_ops remote_ops = {
    .post = post,
    .run = run,
    .commit = commit,
    .truncate = truncate_sequence,
    .save = save,
    .holds = holds,
    .restore = restore,
    .set_cpu_share = set_cpu_share,
    .count_experts = count_experts,
    .report = give_report,
    .check = check,
    .rejoin = rejoin,
    .close = close_remote,
};

struct stage *remote_open(struct connection *connection, struct remote_setup setup, struct error *err)
{
    struct remote *remote = calloc(1, sizeof *remote + setup.experts);
    if (!remote) {
        connection_close(connection, NULL);
        (void)error_no_memory(err, "the connection");
        return NULL;
    }
    remote->base = (struct stage){&remote_ops, .state_bytes = setup.is_recurrent ? PLACEHOLDER_BYTES : 0};
    remote->connection = connection;
    remote->setup = setup;
    return &remote->base;
}

bool remote_time_round_trip(struct stage *stage, double *seconds, struct error *err)
{
    void *bytes = calloc(1, ECHO_BYTES);
    bool echoed = bytes || error_no_memory(err, "the connection");
    double times[MOST_ECHOES] = {0};
    int count = 0;
    for (double spent = 0; echoed && count < MOST_ECHOES && spent < ECHO_SECONDS; spent += times[count++]) {
        const double start = clock_seconds();
        tell(remote_of(stage), &(struct rpc){.kind = RPC_ECHO}, bytes, ECHO_BYTES);
        echoed = connection_read(remote_of(stage)->connection, bytes, ECHO_BYTES, err);
        times[count] = clock_seconds() - start;
    }
    free(bytes);
    *seconds = numbers_median(times, (size_t)count);
    return echoed;
}
