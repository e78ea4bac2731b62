#include "link/remote.h"

#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"

/* Its part of a saved state is empty, but a chain without any would be taken for one that can be cut anywhere. */
#define PLACEHOLDER_BYTES 64

#define MOST_ECHOES 15
#define ECHO_SECONDS 0.1

struct remote {
    struct stage verbs;
    struct line *line;
    struct remote_setup setup;
    int window_parts;

    /* As the stage last told. */
    struct expert_counts counts, counts_before; /* the latter in earlier sessions */
    struct stage_report report;
    uint8_t heat[];
};

static struct remote *remote_of(struct stage *verbs)
{
    return (struct remote *)verbs;
}

static void tell(struct remote *remote, const struct request *request, const void *body, size_t length)
{
    line_write(remote->line, (struct bytes[]){{request, sizeof *request}, {body, length}}, 2);
}

static size_t residual_bytes(const struct remote *remote, const struct stage_input *input)
{
    return sizeof(float) * remote->setup.row_values * stage_input_rows(input);
}

static void clear_placeholder(const struct stage *verbs, void *state)
{
    if (state)
        memset(state, 0, verbs->state_bytes);
}

static void post(struct stage *verbs, const struct stage_input *input)
{
    struct request request = {VERB_RUN,
                              input->count,
                              .is_prefill = input->kind == STEP_PREFILL,
                              .tentative = input->tentative,
                              .upcoming = input->upcoming,
                              .snapshot_count = input->snapshot_count};
    struct bytes pieces[WINDOW_ROWS + 2] = {{&request, sizeof request}};
    for (int i = 0; i < input->count; i++) {
        const struct stage_part *part = &input->parts[i];
        request.parts[i] = (struct request_part){part->sequence, part->position, part->rows};
        pieces[1 + i] = (struct bytes){part->tokens + part->position, sizeof(int32_t) * (part->rows + input->upcoming)};
    }
    for (int i = 0; i < input->snapshot_count; i++) {
        request.snapshots[i] = input->snapshots[i].rows;
        clear_placeholder(verbs, input->snapshots[i].state);
    }
    pieces[1 + input->count] = (struct bytes){input->incoming, residual_bytes(remote_of(verbs), input)};
    line_write(remote_of(verbs)->line, pieces, input->count + 2);
}

static bool read_summary(struct remote *remote, struct summary *summary, struct error *err)
{
    if (!line_read(remote->line, summary, sizeof *summary, err))
        return false;
    remote->counts = summary->counts;
    return !summary->has_report || (line_read(remote->line, &remote->report, sizeof remote->report, err) &&
                                    line_read(remote->line, remote->heat, remote->setup.experts, err));
}

static bool run(struct stage *verbs, const struct stage_input *input, struct error *err)
{
    struct remote *remote = remote_of(verbs);
    remote->window_parts = input->count;
    struct summary summary;
    return read_summary(remote, &summary, err) &&
           line_read(remote->line, input->outgoing, residual_bytes(remote, input), err);
}

/* If one of the verbs without a reply is lost, so is the session, and the next step fails. */
static bool commit(struct stage *verbs, const int *kept, struct error *err)
{
    (void)err;
    struct request request = {VERB_COMMIT, .count = remote_of(verbs)->window_parts};
    for (int i = 0; i < request.count; i++)
        request.parts[i].rows = kept[i];
    tell(remote_of(verbs), &request, NULL, 0);
    return true;
}

static struct request about(enum verb verb, int sequence, int rows)
{
    return (struct request){verb, 1, .parts = {{sequence, .rows = rows}}};
}

static void truncate_sequence(struct stage *verbs, int sequence, int count)
{
    const struct request request = about(VERB_TRUNCATE, sequence, count);
    tell(remote_of(verbs), &request, NULL, 0);
}

/* The stage has given the checkpoints of snapshots their pages already. */
static bool save(struct stage *verbs, const struct stage_saving *saving, struct error *err)
{
    (void)err;
    clear_placeholder(verbs, saving->state);
    const struct request request = about(VERB_SAVE, saving->sequence, saving->count);
    if (saving->count && (saving->state || !remote_of(verbs)->setup.is_recurrent))
        tell(remote_of(verbs), &request, NULL, 0);
    return true;
}

static bool holds(struct stage *verbs, const int32_t *tokens, int count, bool *held, struct error *err)
{
    const struct request request = about(VERB_HOLDS, 0, count);
    tell(remote_of(verbs), &request, tokens, sizeof *tokens * count);
    int32_t answer = 0;
    const bool answered = line_read(remote_of(verbs)->line, &answer, sizeof answer, err);
    *held = answer == 1;
    return answered;
}

static bool restore(struct stage *verbs, const struct stage_restoration *saved, struct error *err)
{
    (void)err;
    const struct request request = about(VERB_RESTORE, saved->sequence, saved->count);
    tell(remote_of(verbs), &request, saved->tokens, sizeof *saved->tokens * saved->count);
    return true;
}

static void set_cpu_share(struct stage *verbs, double share)
{
    tell(remote_of(verbs), &(struct request){VERB_CPU_SHARE, .cpu_share = (float)share}, NULL, 0);
}

static struct expert_counts count_experts(struct stage *verbs)
{
    struct expert_counts counts = remote_of(verbs)->counts_before;
    expert_counts_add(&counts, &remote_of(verbs)->counts);
    return counts;
}

static void give_report(struct stage *verbs, struct stage_report *report, uint8_t *heat)
{
    *report = remote_of(verbs)->report;
    if (heat)
        memcpy(heat, remote_of(verbs)->heat, remote_of(verbs)->setup.experts);
}

static bool check(struct stage *verbs, struct error *err)
{
    return line_check(remote_of(verbs)->line, err);
}

static bool rejoin(struct stage *verbs, bool *is_new, struct error *err)
{
    struct remote *remote = remote_of(verbs);
    if (!line_join(remote->line, is_new, err))
        return false;
    if (!*is_new)
        return true;
    remote->counts_before = count_experts(verbs);
    remote->counts = (struct expert_counts){0};
    tell(remote, &(struct request){.verb = VERB_REPORT}, NULL, 0);
    struct summary summary;
    if (!read_summary(remote, &summary, err))
        return false;
    verbs->rounding = (struct rounding){summary.decode_differs, summary.has_tiles};
    return true;
}

static void close_remote(struct stage *verbs)
{
    struct remote *remote = remote_of(verbs);
    line_close(remote->line, NULL);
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

struct stage *remote_open(struct line *line, struct remote_setup setup, struct error *err)
{
    struct remote *remote = calloc(1, sizeof *remote + setup.experts);
    if (!remote) {
        line_close(line, NULL);
        (void)error_no_memory(err, "the link");
        return NULL;
    }
    remote->verbs = (struct stage){&remote_ops, .state_bytes = setup.is_recurrent ? PLACEHOLDER_BYTES : 0};
    remote->line = line;
    remote->setup = setup;
    return &remote->verbs;
}

bool remote_time_round_trip(struct stage *stage, double *seconds, struct error *err)
{
    void *bytes = calloc(1, ECHO_BYTES);
    bool echoed = bytes || error_no_memory(err, "the link");
    double times[MOST_ECHOES] = {0};
    int count = 0;
    for (double spent = 0; echoed && count < MOST_ECHOES && spent < ECHO_SECONDS; spent += times[count++]) {
        const double start = clock_seconds();
        tell(remote_of(stage), &(struct request){.verb = VERB_ECHO}, bytes, ECHO_BYTES);
        echoed = line_read(remote_of(stage)->line, bytes, ECHO_BYTES, err);
        times[count] = clock_seconds() - start;
    }
    free(bytes);
    *seconds = numbers_median(times, (size_t)count);
    return echoed;
}
