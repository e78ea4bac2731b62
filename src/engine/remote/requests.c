#include "engine/remote/requests.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/internals.h"

/* A report costs more than a window's rows, so few replies have one. */
#define REPORT_SECONDS 0.5

struct service {
    struct engine *engine;
    struct conversations *cache;
    struct line *line;
    int32_t *tokens; /* room for the context */
    uint8_t *heat;   /* [layer][expert], of the whole model */
    double reported_at;
    struct expert_counts earlier; /* of past connections, which their drivers have counted */
};

static bool check(bool holds, const char *what, struct error *err)
{
    return holds || error_set(err, ERROR_USAGE, "the driver sent a request with a wrong %s", what);
}

static bool check_part(const struct service *service, const struct request_part *part, struct error *err)
{
    const struct engine_info *info = &service->engine->info;
    return check(part->sequence >= 0 && part->sequence < info->sequences, "sequence", err) &&
           check(part->rows >= 0 && part->rows <= info->context, "number of tokens", err);
}

static bool check_snapshots(const struct request *request, struct error *err)
{
    const int count = request->snapshot_count, rows = request->parts[0].rows;
    bool fit = count >= 0 && count <= (request->is_prefill ? MAX_SNAPSHOTS : 0);
    for (int i = 0; fit && i < count; i++)
        fit = request->snapshots[i] > (i ? request->snapshots[i - 1] : 0) && request->snapshots[i] <= rows;
    return check(fit, "snapshot", err);
}

static bool is_step(const struct request *request)
{
    return request->count == 1 && !request->tentative;
}

/* The engine checks the rest, once the tokens are there. */
static bool check_run(const struct service *service, const struct request *request, int *rows, struct error *err)
{
    const struct engine_info *info = &service->engine->info;
    unsigned seen = 0;
    *rows = 0;
    for (const struct request_part *part = request->parts; part < request->parts + request->count; part++) {
        if (!check(!(seen >> part->sequence & 1), "sequence", err) ||
            !check((size_t)part->position == service->engine->tokens[part->sequence].count, "position", err) ||
            !check(part->rows >= 1 && part->rows <= info->context - part->position, "number of rows", err))
            return false;
        seen |= 1U << part->sequence;
        *rows += part->rows;
    }
    const int room = is_step(request) ? info->context - request->parts[0].position - *rows : 0;
    const int most = request->is_prefill ? engine_most_rows(service->engine) : WINDOW_ROWS;
    return check(is_step(request) || !request->is_prefill, "kind of step", err) &&
           check(*rows >= 1 && *rows <= most, "number of rows", err) &&
           check(request->upcoming >= 0 && request->upcoming <= room, "number of upcoming tokens", err) &&
           check_snapshots(request, err);
}

static bool read_tokens(struct service *service, int32_t *tokens, int count, struct error *err)
{
    return line_read(service->line, tokens, sizeof *tokens * count, err);
}

static size_t residual_bytes(const struct service *service, int rows)
{
    return sizeof(float) * service->engine->chain.setup.row_values * rows;
}

static bool run_step(struct service *service, const struct request *request, struct error *err)
{
    const struct request_part *part = request->parts;
    int32_t *tokens = service->tokens + part->position;
    if (request->snapshot_count)
        memcpy(service->tokens, service->engine->tokens[part->sequence].ids, sizeof *tokens * part->position);
    const struct feed feed = {part->sequence, tokens, part->rows, request->is_prefill ? STEP_PREFILL : STEP_DECODE,
                              .upcoming = (size_t)request->upcoming};
    return read_tokens(service, tokens, part->rows + request->upcoming, err) &&
           line_read(service->line, service->engine->incoming, residual_bytes(service, part->rows), err) &&
           conversations_step(service->cache, feed, request->snapshots, request->snapshot_count, err);
}

/* A window in which each sequence has one row gets no commit from the driver. */
static bool run_window(struct service *service, const struct request *request, int rows, struct error *err)
{
    int32_t tokens[WINDOW_ROWS];
    struct feed feeds[WINDOW_ROWS];
    int kept[WINDOW_ROWS];
    for (int i = 0, row = 0; i < request->count; row += kept[i++]) {
        kept[i] = request->parts[i].rows;
        feeds[i] = (struct feed){request->parts[i].sequence, tokens + row, .count = kept[i]};
    }
    return read_tokens(service, tokens, rows, err) &&
           line_read(service->line, service->engine->incoming, residual_bytes(service, rows), err) &&
           engine_verify(service->engine, feeds, request->count, err) &&
           (request->tentative || engine_commit(service->engine, kept, err));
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
    line_write(service->line, pieces, COUNT_OF(pieces));
}

static bool run(struct service *service, const struct request *request, struct error *err)
{
    int rows;
    if (!check_run(service, request, &rows, err) ||
        !(is_step(request) ? run_step(service, request, err) : run_window(service, request, rows, err)))
        return false;
    reply(service, rows, clock_seconds() - service->reported_at > REPORT_SECONDS);
    return true;
}

static bool commit(struct service *service, const struct request *request, struct error *err)
{
    const struct stage_input *window = &service->engine->last;
    int kept[WINDOW_ROWS];
    bool fits = request->count == window->count;
    for (int i = 0; fits && i < request->count; i++) {
        kept[i] = request->parts[i].rows;
        fits = kept[i] >= 1 && kept[i] <= window->parts[i].rows;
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
    const int32_t held = conversations_holds(service->cache, service->tokens, (size_t)count);
    line_write(service->line, &(struct bytes){&held, sizeof held}, 1);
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
    const bool read = bytes ? line_read(service->line, bytes, ECHO_BYTES, err) : error_no_memory(err, "the link");
    if (read)
        line_write(service->line, &(struct bytes){bytes, ECHO_BYTES}, 1);
    free(bytes);
    return read;
}

static bool obey(struct service *service, const struct request *request, struct error *err)
{
    const struct request_part *part = request->parts;
    switch (request->verb) {
    case VERB_RUN:
        return run(service, request, err);
    case VERB_COMMIT:
        return commit(service, request, err);
    case VERB_TRUNCATE:
        engine_truncate(service->engine, part->sequence, (size_t)part->rows);
        return true;
    case VERB_SAVE:
        conversations_save(service->cache, part->sequence, (size_t)part->rows);
        return true;
    case VERB_HOLDS:
        return answer_holds(service, part->rows, err);
    case VERB_RESTORE:
        return read_checkpoint_tokens(service, part->rows, err) &&
               conversations_restore(service->cache, part->sequence, service->tokens, (size_t)part->rows, err);
    case VERB_CPU_SHARE:
        return set_cpu_share(service, request->cpu_share, err);
    case VERB_ECHO:
        return echo(service, err);
    case VERB_REPORT:
        reply(service, 0, true);
        return true;
    default:
        return check(false, "verb", err);
    }
}

/* A window goes without its commit when another stage has failed in it. */
static bool serve_one(struct service *service, struct error *err)
{
    struct request request;
    if (!line_read(service->line, &request, sizeof request, err) ||
        !check(request.count >= 0 && request.count <= WINDOW_ROWS, "number of parts", err))
        return false;
    for (int i = 0; i < WINDOW_ROWS; i++)
        if (!check_part(service, &request.parts[i], err))
            return false;
    if (service->engine->uncommitted && request.verb != VERB_COMMIT)
        engine_drop_step(service->engine);
    return obey(service, &request, err);
}

bool requests_serve(struct engine *engine, struct conversations *cache, struct line *line, struct error *err)
{
    struct service service = {engine,
                              cache,
                              line,
                              .tokens = calloc(engine->info.context, sizeof(int32_t)),
                              .heat = calloc((size_t)engine->status.layers * engine->status.experts + 1, 1),
                              .earlier = engine_expert_counts(engine)};
    bool serving = (service.tokens && service.heat) || error_no_memory(err, "the link");
    if (serving)
        line_accept(line);
    while (serving)
        serving = serve_one(&service, err);
    free(service.tokens);
    free(service.heat);
    struct error gpu_failure;
    if (err->code == ERROR_USAGE || (err->code == ERROR_MEMORY && engine_check_stages(engine, &gpu_failure)))
        line_hang_up(line, err->message);
    else if (err->code != ERROR_AWAY)
        return false;
    engine_drop_step(engine);
    for (int sequence = 0; sequence < engine->info.sequences; sequence++)
        engine_truncate(engine, sequence, 0);
    return true;
}
