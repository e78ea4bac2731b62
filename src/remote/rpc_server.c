#include "remote/rpc_server.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/internals.h"

/* A report costs more than a decode step's rows, so few replies have one. */
#define REPORT_SECONDS 0.5

struct service {
    struct engine *engine;
    struct prefix_cache *cache;
    struct connection *connection;
    int32_t *tokens; /* room for the context */
    uint8_t *heat;   /* [layer][expert], of the whole model */
    double reported_at;
    struct expert_counts earlier; /* of past connections, which their coordinators have counted */
};

static bool check(bool holds, const char *what, struct error *err)
{
    return holds || error_set(err, ERROR_USAGE, "the coordinator sent a request with a wrong %s", what);
}

static bool check_part(const struct service *service, const struct rpc_segment *part, struct error *err)
{
    const struct engine_info *info = &service->engine->info;
    return check(part->sequence >= 0 && part->sequence < info->sequences, "sequence", err) &&
           check(part->rows >= 0 && part->rows <= info->context, "number of tokens", err);
}

static bool check_snapshots(const struct rpc *rpc, struct error *err)
{
    const int count = rpc->snapshot_count, rows = rpc->parts[0].rows;
    bool fit = count >= 0 && count <= (rpc->is_prefill ? MAX_SNAPSHOTS : 0);
    for (int i = 0; fit && i < count; i++)
        fit = rpc->snapshots[i] > (i ? rpc->snapshots[i - 1] : 0) && rpc->snapshots[i] <= rows;
    return check(fit, "snapshot", err);
}

static bool is_step(const struct rpc *rpc)
{
    return rpc->count == 1 && !rpc->tentative;
}

/* The engine checks the rest, once the tokens are there. */
static bool check_run(const struct service *service, const struct rpc *rpc, int *rows, struct error *err)
{
    const struct engine_info *info = &service->engine->info;
    unsigned seen = 0;
    *rows = 0;
    for (const struct rpc_segment *part = rpc->parts; part < rpc->parts + rpc->count; part++) {
        if (!check(!(seen >> part->sequence & 1), "sequence", err) ||
            !check((size_t)part->position == service->engine->tokens[part->sequence].count, "position", err) ||
            !check(part->rows >= 1 && part->rows <= info->context - part->position, "number of rows", err))
            return false;
        seen |= 1U << part->sequence;
        *rows += part->rows;
    }
    const int room = is_step(rpc) ? info->context - rpc->parts[0].position - *rows : 0;
    const int most = rpc->is_prefill ? engine_most_rows(service->engine) : MAX_DECODE_ROWS;
    return check(is_step(rpc) || !rpc->is_prefill, "kind of step", err) &&
           check(*rows >= 1 && *rows <= most, "number of rows", err) &&
           check(rpc->upcoming >= 0 && rpc->upcoming <= room, "number of upcoming tokens", err) &&
           check_snapshots(rpc, err);
}

static bool read_tokens(struct service *service, int32_t *tokens, int count, struct error *err)
{
    return connection_read(service->connection, tokens, sizeof *tokens * count, err);
}

static size_t residual_bytes(const struct service *service, int rows)
{
    return sizeof(float) * service->engine->chain.setup.row_values * rows;
}

static bool run_step(struct service *service, const struct rpc *rpc, struct error *err)
{
    const struct rpc_segment *part = rpc->parts;
    int32_t *tokens = service->tokens + part->position;
    if (rpc->snapshot_count)
        memcpy(service->tokens, service->engine->tokens[part->sequence].ids, sizeof *tokens * part->position);
    const struct feed feed = {part->sequence, tokens, part->rows, rpc->is_prefill ? STEP_PREFILL : STEP_DECODE,
                              .upcoming = (size_t)rpc->upcoming};
    return read_tokens(service, tokens, part->rows + rpc->upcoming, err) &&
           connection_read(service->connection, service->engine->incoming, residual_bytes(service, part->rows), err) &&
           prefix_cache_step(service->cache, feed, rpc->snapshots, rpc->snapshot_count, err);
}

/* A decode step in which each sequence has one row gets no commit from the coordinator. */
static bool run_decode(struct service *service, const struct rpc *rpc, int rows, struct error *err)
{
    int32_t tokens[MAX_DECODE_ROWS];
    struct feed feeds[MAX_DECODE_ROWS];
    int kept[MAX_DECODE_ROWS];
    for (int i = 0, row = 0; i < rpc->count; row += kept[i++]) {
        kept[i] = rpc->parts[i].rows;
        feeds[i] = (struct feed){rpc->parts[i].sequence, tokens + row, .count = kept[i]};
    }
    return read_tokens(service, tokens, rows, err) &&
           connection_read(service->connection, service->engine->incoming, residual_bytes(service, rows), err) &&
           engine_verify(service->engine, feeds, rpc->count, err) &&
           (rpc->tentative || engine_commit(service->engine, kept, err));
}

static struct stage_report add_up_reports(const struct engine_status *status)
{
    struct stage_report sum = {0};
    for (const struct stage_status *stage = status->stages; stage < status->stages + status->count; stage++) {
        for (int use = 0; use < MEMORY_USES; use++) {
            sum.vram[use] += stage->report.vram[use];
            sum.ram[use] += stage->report.ram[use];
        }
        sum.experts += stage->report.experts;
        sum.cached_experts += stage->report.cached_experts;
    }
    return sum;
}

static void reply(struct service *service, int rows, bool with_report)
{
    struct engine *engine = service->engine;
    const struct engine_status *status = &engine->status;
    const struct rounding rounding = chain_rounding(&engine->chain);
    const struct summary summary = {expert_counts_since(engine_expert_counts(engine), &service->earlier),
                                    rounding.decode_differs, rounding.has_tiles, with_report};
    struct stage_report report;
    struct bytes pieces[] = {{&summary, sizeof summary}, {0}, {0}, {engine->outgoing, residual_bytes(service, rows)}};
    if (with_report) {
        const size_t first = (size_t)status->stages[0].first_layer, end = status->stages[status->count - 1].end_layer;
        engine_expert_map(engine, service->heat);
        report = add_up_reports(status);
        pieces[1] = (struct bytes){&report, sizeof report};
        pieces[2] = (struct bytes){service->heat + first * status->experts, (end - first) * status->experts};
        service->reported_at = clock_seconds();
    }
    connection_write(service->connection, pieces, COUNT_OF(pieces));
}

static bool run(struct service *service, const struct rpc *rpc, struct error *err)
{
    int rows;
    if (!check_run(service, rpc, &rows, err) ||
        !(is_step(rpc) ? run_step(service, rpc, err) : run_decode(service, rpc, rows, err)))
        return false;
    reply(service, rows, clock_seconds() - service->reported_at > REPORT_SECONDS);
    return true;
}

static bool commit(struct service *service, const struct rpc *rpc, struct error *err)
{
    const struct stage_input *decode = &service->engine->last;
    int kept[MAX_DECODE_ROWS];
    bool fits = rpc->count == decode->count;
    for (int i = 0; fits && i < rpc->count; i++) {
        kept[i] = rpc->parts[i].rows;
        fits = kept[i] >= 1 && kept[i] <= decode->parts[i].rows;
    }
    return check(fits, "number of rows to keep", err) && engine_commit(service->engine, kept, err);
}

static bool read_checkpoint_tokens(struct service *service, int count, struct error *err)
{
    return check(count >= 1, "number of tokens", err) && read_tokens(service, service->tokens, count, err);
}

static bool answer_holds(struct service *service, int count, struct error *err)
{
    if (!read_checkpoint_tokens(service, count, err))
        return false;
    const int32_t held = prefix_cache_holds(service->cache, service->tokens, (size_t)count);
    connection_write(service->connection, &(struct bytes){&held, sizeof held}, 1);
    return true;
}

static bool set_cpu_share(struct service *service, double share, struct error *err)
{
    if (!check(share == SHARE_AUTO || share == SHARE_OFF || (share >= 0 && share <= 1), "CPU share", err))
        return false;
    engine_set_cpu_share(service->engine, share);
    return true;
}

static bool echo(struct service *service, struct error *err)
{
    void *bytes = malloc(ECHO_BYTES);
    const bool read =
        bytes ? connection_read(service->connection, bytes, ECHO_BYTES, err) : error_no_memory(err, "the connection");
    if (read)
        connection_write(service->connection, &(struct bytes){bytes, ECHO_BYTES}, 1);
    free(bytes);
    return read;
}

static bool obey(struct service *service, const struct rpc *rpc, struct error *err)
{
    const struct rpc_segment *part = rpc->parts;
    switch (rpc->kind) {
    case RPC_RUN:
        return run(service, rpc, err);
    case RPC_COMMIT:
        return commit(service, rpc, err);
    case RPC_TRUNCATE:
        engine_truncate(service->engine, part->sequence, (size_t)part->rows);
        return true;
    case RPC_SAVE:
        prefix_cache_save(service->cache, part->sequence, (size_t)part->rows);
        return true;
    case RPC_HOLDS:
        return answer_holds(service, part->rows, err);
    case RPC_RESTORE:
        return read_checkpoint_tokens(service, part->rows, err) &&
               prefix_cache_restore(service->cache, part->sequence, service->tokens, (size_t)part->rows, err);
    case RPC_CPU_SHARE:
        return set_cpu_share(service, rpc->cpu_share, err);
    case RPC_ECHO:
        return echo(service, err);
    case RPC_REPORT:
        reply(service, 0, true);
        return true;
    default:
        return check(false, "call", err);
    }
}

/* A decode step goes without its commit when another stage has failed in it. */
static bool serve_one(struct service *service, struct error *err)
{
    struct rpc rpc;
    if (!connection_read(service->connection, &rpc, sizeof rpc, err) ||
        !check(rpc.count >= 0 && rpc.count <= MAX_DECODE_ROWS, "number of parts", err))
        return false;
    for (int i = 0; i < MAX_DECODE_ROWS; i++)
        if (!check_part(service, &rpc.parts[i], err))
            return false;
    if (service->engine->uncommitted && rpc.kind != RPC_COMMIT)
        engine_drop_step(service->engine);
    return obey(service, &rpc, err);
}

bool rpc_serve(struct engine *engine, struct prefix_cache *cache, struct connection *connection, struct error *err)
{
    struct service service = {engine,
                              cache,
                              connection,
                              .tokens = calloc(engine->info.context, sizeof(int32_t)),
                              .heat = calloc((size_t)engine->status.layers * engine->status.experts + 1, 1),
                              .earlier = engine_expert_counts(engine)};
    bool serving = (service.tokens && service.heat) || error_no_memory(err, "the connection");
    if (serving)
        connection_accept(connection);
    while (serving)
        serving = serve_one(&service, err);
    free(service.tokens);
    free(service.heat);
    struct error gpu_failure;
    if (err->code == ERROR_USAGE || (err->code == ERROR_MEMORY && engine_check_stages(engine, &gpu_failure)))
        connection_hang_up(connection, err->message);
    else if (err->code != ERROR_AWAY)
        return false;
    engine_drop_step(engine);
    for (int sequence = 0; sequence < engine->info.sequences; sequence++)
        engine_truncate(engine, sequence, 0);
    return true;
}
