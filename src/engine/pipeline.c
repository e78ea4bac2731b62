#include "engine/pipeline.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/pages.h"
#include "base/thread.h"

/* Between two stages: one chunk that the later is reading, and one that the earlier is writing. */
#define HAND_OFFS 2
#define JOBS_IN_FLIGHT (HAND_OFFS * MAX_STAGES)

struct job {
    struct stage_input input;
    struct snapshot snapshots[MAX_SNAPSHOTS];
    int rows;
    bool posted[MAX_STAGES]; /* such a stage has to run it, even after a failure */
};

struct worker {
    struct pipeline *pipeline;
    struct thread thread;
    size_t jobs_done;
    int rows_done;  /* of the next job */
    int last_piece; /* its first row */
};

struct pipeline {
    struct pipeline_setup setup;
    float *hand_offs;
    int threads;
    bool settled;

    struct mutex lock; /* of all that follows */
    struct condition changed;
    struct worker workers[MAX_STAGES];
    struct job jobs[JOBS_IN_FLIGHT];
    size_t job_count;
    int asked_row;
    bool failed, closing;
    struct error failure;
};

static size_t hand_off_values(int chunk, size_t row_values)
{
    return MAX(chunk, LEAST_STEP_ROWS) * row_values;
}

size_t pipeline_host_bytes(int stages, int chunk, size_t row_values)
{
    return sizeof(float) * HAND_OFFS * (stages - 1) * hand_off_values(chunk, row_values);
}

float *pipeline_allocate_rows(const struct pipeline_setup *setup, size_t bytes, const char *what, struct error *err)
{
    if (setup->pinner)
        return gpu_allocate_host(setup->pinner, bytes, what, err);
    float *rows = pages_allocate(bytes);
    if (!rows)
        error_record(err, ERROR_MEMORY, "out of memory for %s; lower --prefill", what);
    return rows;
}

void pipeline_free_rows(const struct pipeline_setup *setup, float *rows, size_t bytes)
{
    if (setup->pinner)
        gpu_free_host(setup->pinner, rows);
    else
        pages_free(rows, bytes);
}

/* What stage `hop` hands to the next. */
static float *hand_off(const struct pipeline *pipeline, int hop, size_t job)
{
    const struct pipeline_setup *setup = &pipeline->setup;
    return pipeline->hand_offs +
           ((size_t)hop * HAND_OFFS + job % HAND_OFFS) * hand_off_values(setup->chunk, setup->row_values);
}

static int piece_end(const struct job *job, int first, const struct pipeline_stage *member)
{
    const bool takes_rest = job->rows - first <= member->piece;
    return takes_rest ? job->rows : first + rounding_chunk(member->stage->rounding, member->piece);
}

/* Rows [first, end) of a job, as one stage takes them. */
struct piece {
    struct stage_input input;
    struct snapshot snapshots[MAX_SNAPSHOTS];
};

static void cut_piece(const struct pipeline *pipeline, int index, size_t number, int first, int end, struct piece *cut)
{
    const struct pipeline_setup *setup = &pipeline->setup;
    const struct pipeline_stage *member = &setup->stages[index];
    const struct job *job = &pipeline->jobs[number % JOBS_IN_FLIGHT];
    struct stage_input piece = job->input;
    if (end - first < job->rows) {
        piece.parts[0].position += first;
        piece.parts[0].rows = end - first;
    }
    piece.upcoming = MIN(job->rows - end + job->input.upcoming, member->piece);

    const float *incoming = index ? hand_off(pipeline, index - 1, number) : job->input.incoming;
    float *outgoing = index + 1 < setup->count ? hand_off(pipeline, index, number) : job->input.outgoing;
    piece.incoming = incoming ? incoming + first * setup->row_values : NULL;
    piece.outgoing = outgoing ? outgoing + first * setup->row_values : NULL;

    piece.snapshots = cut->snapshots;
    piece.snapshot_count = 0;
    for (int i = 0; i < job->input.snapshot_count; i++) {
        void *state = (uint8_t *)job->snapshots[i].state + member->state_offset;
        if (job->snapshots[i].rows > first && job->snapshots[i].rows <= end)
            cut->snapshots[piece.snapshot_count++] = (struct snapshot){job->snapshots[i].rows - first, state};
    }
    cut->input = piece;
}

/* The stage before one that is elsewhere sends it each job as soon as that is complete. */
static void post_to_next(struct pipeline *pipeline, int index, size_t number)
{
    struct job *job = &pipeline->jobs[number % JOBS_IN_FLIGHT];
    struct stage *next = index + 1 < pipeline->setup.count ? pipeline->setup.stages[index + 1].stage : NULL;
    if (!next || !next->ops->post)
        return;
    struct piece whole;
    cut_piece(pipeline, index + 1, number, 0, job->rows, &whole);
    next->ops->post(next, &whole.input);
    job->posted[index + 1] = true;
}

static bool run_piece(struct pipeline *pipeline, int index, size_t number, int first, int end, struct error *err)
{
    struct stage *stage = pipeline->setup.stages[index].stage;
    struct piece piece;
    cut_piece(pipeline, index, number, first, end, &piece);
    if (!stage->ops->run(stage, &piece.input, err))
        return false;
    if (end == pipeline->jobs[number % JOBS_IN_FLIGHT].rows)
        post_to_next(pipeline, index, number);
    return true;
}

static bool has_done(const struct worker *worker, size_t job, int rows)
{
    return worker->jobs_done > job || (worker->jobs_done == job && worker->rows_done >= rows);
}

/* The end of the worker's next piece, or 0 if it has to wait. */
static int find_work(const struct pipeline *pipeline, int index)
{
    const struct worker *worker = &pipeline->workers[index];
    const size_t job = worker->jobs_done;
    if (job == pipeline->job_count)
        return 0;
    const int end = piece_end(&pipeline->jobs[job % JOBS_IN_FLIGHT], worker->rows_done, &pipeline->setup.stages[index]);
    const bool has_input = index == 0 || has_done(worker - 1, job, end);
    const bool has_room = index + 1 < pipeline->setup.count ? worker[1].jobs_done + HAND_OFFS > job
                                                            : worker->rows_done <= pipeline->asked_row;
    return has_input && has_room ? end : 0;
}

/* After a failure the remaining pieces are passed on unread, so that nobody waits for ever. */
static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pipeline *pipeline = worker->pipeline;
    const int index = (int)(worker - pipeline->workers);
    mutex_lock(&pipeline->lock);
    while (!pipeline->closing) {
        const int end = find_work(pipeline, index), first = worker->rows_done;
        if (!end) {
            condition_wait(&pipeline->changed, &pipeline->lock);
            continue;
        }
        const size_t job = worker->jobs_done;
        if (!pipeline->failed || pipeline->jobs[job % JOBS_IN_FLIGHT].posted[index]) {
            struct error err;
            mutex_unlock(&pipeline->lock);
            const bool ran = run_piece(pipeline, index, job, first, end, &err);
            mutex_lock(&pipeline->lock);
            if (!ran && !pipeline->failed) {
                pipeline->failed = true;
                pipeline->failure = err;
            }
        }
        const bool is_last = end == pipeline->jobs[job % JOBS_IN_FLIGHT].rows;
        worker->last_piece = first;
        worker->jobs_done += is_last;
        worker->rows_done = is_last ? 0 : end;
        condition_broadcast(&pipeline->changed);
    }
    mutex_unlock(&pipeline->lock);
    return NULL;
}

/* Lets the last stage get to `asked_row`, and waits until a stage has done these rows of the last job. */
static bool await(struct pipeline *pipeline, int index, int asked_row, int rows)
{
    mutex_lock(&pipeline->lock);
    pipeline->asked_row = asked_row;
    condition_broadcast(&pipeline->changed);
    while (!has_done(&pipeline->workers[index], pipeline->job_count - 1, rows))
        condition_wait(&pipeline->changed, &pipeline->lock);
    const bool failed = pipeline->failed;
    mutex_unlock(&pipeline->lock);
    return !failed;
}

bool pipeline_settle(struct pipeline *pipeline, struct error *err)
{
    if (pipeline->settled)
        return true;
    pipeline->settled = true;
    if (await(pipeline, pipeline->setup.count - 1, INT_MAX, INT_MAX))
        return true;
    mutex_lock(&pipeline->lock);
    pipeline->failed = false;
    *err = pipeline->failure;
    mutex_unlock(&pipeline->lock);
    return false;
}

bool pipeline_is_settled(const struct pipeline *pipeline)
{
    return pipeline->settled;
}

bool pipeline_reach(struct pipeline *pipeline, int *row, struct error *err)
{
    const int last = pipeline->setup.count - 1;
    const bool stepwise = !pipeline->settled && pipeline->asked_row < INT_MAX;
    if (!(stepwise && await(pipeline, last, MAX(*row, pipeline->asked_row), *row + 1)) &&
        !pipeline_settle(pipeline, err))
        return false;
    *row -= pipeline->workers[last].last_piece;
    return true;
}

static bool fits_whole(const struct pipeline_setup *setup, int rows)
{
    for (int i = 0; i < setup->count; i++)
        if (rows > setup->stages[i].piece)
            return false;
    return true;
}

static void write_job(struct pipeline *pipeline, const struct stage_input *input)
{
    struct job *job = &pipeline->jobs[pipeline->job_count % JOBS_IN_FLIGHT];
    *job = (struct job){*input, .rows = stage_input_rows(input)};
    for (int i = 0; i < input->snapshot_count; i++)
        job->snapshots[i] = input->snapshots[i];
}

/* Where nothing could overlap, the caller's thread does it all: a decode step cannot afford to wake others. */
static bool run_here(struct pipeline *pipeline, const struct stage_input *input, struct error *err)
{
    write_job(pipeline, input);
    pipeline->workers[pipeline->setup.count - 1].last_piece = 0;
    for (int i = 0; i < pipeline->setup.count; i++)
        if (!run_piece(pipeline, i, pipeline->job_count, 0, stage_input_rows(input), err))
            return false;
    return true;
}

bool pipeline_run(struct pipeline *pipeline, const struct stage_input *input, enum run_until until, struct error *err)
{
    const int rows = stage_input_rows(input);
    const bool is_decode = input->kind == STEP_DECODE;
    const bool lags = until == UNTIL_HANDED_ON && !is_decode && pipeline->setup.count > 1;
    if ((is_decode || until == UNTIL_ASKED || pipeline->asked_row < INT_MAX) && !pipeline_settle(pipeline, err))
        return false;
    if (pipeline->settled && !lags && fits_whole(&pipeline->setup, rows))
        return run_here(pipeline, input, err);

    mutex_lock(&pipeline->lock);
    write_job(pipeline, input);
    pipeline->job_count++;
    pipeline->asked_row = until == UNTIL_ASKED ? 0 : INT_MAX;
    mutex_unlock(&pipeline->lock);
    pipeline->settled = false;
    if (until == UNTIL_ASKED)
        return pipeline_reach(pipeline, &(int){0}, err);
    return (lags && await(pipeline, 0, INT_MAX, INT_MAX)) || pipeline_settle(pipeline, err);
}

static bool start(struct pipeline *pipeline, struct error *err)
{
    const struct pipeline_setup *setup = &pipeline->setup;
    const size_t bytes = pipeline_host_bytes(setup->count, setup->chunk, setup->row_values);
    if (bytes) {
        pipeline->hand_offs = pipeline_allocate_rows(setup, bytes, "the hand-offs between stages", err);
        if (!pipeline->hand_offs)
            return false;
    }
    const bool needs_threads = setup->count > 1 || !fits_whole(setup, setup->chunk);
    for (; needs_threads && pipeline->threads < setup->count; pipeline->threads++) {
        struct worker *worker = &pipeline->workers[pipeline->threads];
        worker->pipeline = pipeline;
        if (!thread_start(&worker->thread, "strata-stage", work, worker, err))
            return false;
    }
    return true;
}

struct pipeline *pipeline_open(const struct pipeline_setup *setup, struct error *err)
{
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        (void)error_no_memory(err, "the chain of stages");
        return NULL;
    }
    pipeline->setup = *setup;
    pipeline->settled = true;
    pipeline->asked_row = INT_MAX;
    mutex_init(&pipeline->lock);
    condition_init(&pipeline->changed);
    if (start(pipeline, err))
        return pipeline;
    pipeline_close(pipeline);
    return NULL;
}

void pipeline_close(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    mutex_lock(&pipeline->lock);
    pipeline->closing = true;
    condition_broadcast(&pipeline->changed);
    mutex_unlock(&pipeline->lock);
    for (int i = 0; i < pipeline->threads; i++)
        thread_join(&pipeline->workers[i].thread);
    const struct pipeline_setup *setup = &pipeline->setup;
    pipeline_free_rows(setup, pipeline->hand_offs, pipeline_host_bytes(setup->count, setup->chunk, setup->row_values));
    condition_destroy(&pipeline->changed);
    mutex_destroy(&pipeline->lock);
    free(pipeline);
}
