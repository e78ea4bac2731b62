#include "trial.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "device/cpu/kernels.h"
#include "format/half.h"

/* A recorded graph repeats the operation, so that the cost of launching the graph itself is left out. */
#define GRAPH_CALLS 32

static size_t all_bytes(const struct trial *trial, const struct trial_buffer *buffer)
{
    return buffer->per_row ? buffer->bytes * (size_t)trial->rows : buffer->bytes;
}

void *trial_buffer(struct trial *trial, struct trial_buffer buffer)
{
    struct error err;
    const size_t bytes = all_bytes(trial, &buffer);
    buffer.host = memset(harness_allocate(trial->harness, bytes), 0xff, bytes);
    buffer.device = trial->device->ops->allocate(trial->device, MAX(bytes, 1), "a test's buffer", &err);
    if (!buffer.device || trial->buffer_count == TRIAL_BUFFERS) {
        harness_fail(trial->harness, "%s", buffer.device ? "too many buffers" : err.message);
        exit(1);
    }
    trial->buffers[trial->buffer_count++] = buffer;
    return buffer.device;
}

void *trial_last_host(struct trial *trial)
{
    return trial->buffers[trial->buffer_count - 1].host;
}

void trial_compare_last(struct trial *trial, const char *name, enum comparison comparison)
{
    trial->buffers[trial->buffer_count - 1].name = name;
    trial->buffers[trial->buffer_count - 1].comparison = comparison;
}

static float next_noise(struct trial *trial)
{
    trial->noise_used = trial->noise_used + 1 < TRIAL_NOISE ? trial->noise_used + 1 : 0;
    return trial->noise[trial->noise_used];
}

static float *noisy_buffer(struct trial *trial, struct trial_buffer buffer, float deviation)
{
    float *memory = trial_buffer(trial, buffer), *values = trial_last_host(trial);
    const size_t count = all_bytes(trial, &buffer) / sizeof(float);
    for (size_t i = 0; i < count; i++)
        values[i] = deviation * next_noise(trial);
    return memory;
}

float *trial_weights(struct trial *trial, size_t count, float deviation)
{
    return noisy_buffer(trial, (struct trial_buffer){.bytes = count * sizeof(float)}, deviation);
}

float *trial_input(struct trial *trial, int width, float deviation)
{
    return noisy_buffer(trial, (struct trial_buffer){.per_row = true, .bytes = width * sizeof(float)}, deviation);
}

float *trial_output(struct trial *trial, const char *name, int width)
{
    float *output = trial_buffer(trial, (struct trial_buffer){.per_row = true, .bytes = width * sizeof(float)});
    trial_compare_last(trial, name, COMPARE_CLOSE);
    return output;
}

struct activations trial_activations(struct trial *trial, int width)
{
    struct activations output = {.values = trial_output(trial, "output", width), .width = width};
    if (!trial->step.exact) {
        const size_t bytes = span_count(width) * sizeof(struct q8_span);
        output.spans = trial_buffer(trial, (struct trial_buffer){.per_row = true, .bytes = bytes});
        trial_compare_last(trial, "spans", COMPARE_SPANS);
    }
    return output;
}

void *trial_cache(struct trial *trial, size_t count, size_t filled, bool whole_numbers)
{
    const bool exact = trial->step.exact;
    void *cache = trial_buffer(trial, (struct trial_buffer){.bytes = count * (exact ? 4 : 2), .old_values = filled});
    void *host = trial_last_host(trial);
    for (size_t i = 0; i < filled; i++) {
        const float value = whole_numbers ? rintf(next_noise(trial)) : next_noise(trial);
        if (exact)
            ((float *)host)[i] = value;
        else
            ((uint16_t *)host)[i] = f16_from_float(value);
    }
    return cache;
}

static void wait_for_device(const struct trial *trial)
{
    struct error err;
    if (!trial->device->ops->wait(trial->device, &err))
        harness_fail(trial->harness, "%s", err.message);
}

/* Copies the buffers of one kind: the whole ones, or the current step's rows of the others. */
static void copy_buffers(struct trial *trial, bool per_row, int first_row, bool to_device)
{
    for (int i = 0; i < trial->buffer_count; i++) {
        const struct trial_buffer *buffer = &trial->buffers[i];
        const size_t bytes = buffer->bytes * (per_row ? (size_t)trial->step.rows : 1);
        if (buffer->per_row != per_row || bytes == 0)
            continue;
        uint8_t *host = buffer->host + buffer->bytes * (size_t)first_row;
        if (to_device)
            trial->device->ops->upload(trial->device, buffer->device, host, bytes);
        else if (!trial->timing)
            trial->device->ops->download(trial->device, host, buffer->device, bytes);
    }
}

struct timed_call {
    struct trial *trial;
    trial_call_fn *call;
    const void *op;
    struct gpu_graph *graph; /* or NULL */
    int owed;                /* calls that are put off until there are enough for the graph */
};

static void run_timed(void *context, size_t number)
{
    (void)number;
    struct timed_call *timed = context;
    if (!timed->graph) {
        timed->call(timed->trial->device, &timed->trial->step, timed->op);
    } else if (++timed->owed == GRAPH_CALLS) {
        gpu_graph_launch(timed->trial->gpu, timed->graph);
        timed->owed = 0;
    }
}

static void wait_for_timed(void *context)
{
    struct timed_call *timed = context;
    for (; timed->owed > 0; timed->owed--)
        timed->call(timed->trial->device, &timed->trial->step, timed->op);
    wait_for_device(timed->trial);
}

/* The rate counts the step's rows, not weights, states or caches. */
static void time_step(struct trial *trial, trial_call_fn *call, const void *op)
{
    struct timed_call timed = {.trial = trial, .call = call, .op = op};
    if (trial->gpu && trial->step.rows <= WINDOW_ROWS) {
        struct error err;
        gpu_record_begin(trial->gpu);
        for (int i = 0; i < GRAPH_CALLS; i++)
            call(trial->device, &trial->step, op);
        timed.graph = gpu_record_end(trial->gpu, &err);
        if (!timed.graph) {
            harness_fail(trial->harness, "%s", err.message);
            return;
        }
    }
    struct workload workload = {.run = run_timed, .wait = wait_for_timed, .context = &timed};
    for (int i = 0; i < trial->buffer_count; i++)
        workload.bytes += trial->buffers[i].per_row ? (double)all_bytes(trial, &trial->buffers[i]) : 0;
    harness_time(trial->harness, &workload);
    if (timed.graph)
        gpu_graph_destroy(trial->gpu, timed.graph);
}

void trial_run(struct trial *trial, trial_call_fn *call, const void *op)
{
    struct device *device = trial->device;
    struct cursor *cursor = trial_buffer(trial, (struct trial_buffer){.bytes = sizeof *cursor});
    trial->step.cursor = cursor;
    copy_buffers(trial, false, 0, true);
    const int *division = trial->divisions;
    for (int row = 0; row < trial->rows; row += trial->step.rows) {
        const struct cursor now = {.position = trial->position + row};
        trial->step.rows = MIN(*division, trial->rows - row);
        division = division[1] ? division + 1 : trial->divisions;
        /* A GPU's window may have been recorded at any other position. */
        trial->step.position = trial->gpu && trial->step.rows <= WINDOW_ROWS ? 0 : now.position;
        device->ops->upload(device, cursor, &now, sizeof now);
        copy_buffers(trial, true, row, true);
        if (trial->timing)
            time_step(trial, call, op);
        else
            call(device, &trial->step, op);
        copy_buffers(trial, true, row, false);
        wait_for_device(trial);
    }
    copy_buffers(trial, false, 0, false);
    wait_for_device(trial);
    for (int i = 0; i < trial->buffer_count; i++)
        device->ops->release(device, trial->buffers[i].device, MAX(all_bytes(trial, &trial->buffers[i]), 1));
}

static void check_spans(const struct trial *trial, const struct trial_buffer *values, const struct trial_buffer *spans)
{
    struct cpu_kernels reference;
    cpu_kernels_init(&reference, CPU_REFERENCE);
    const int width = (int)(values->bytes / sizeof(float));
    const size_t row_spans = (size_t)span_count(width);
    struct q8_span *want = harness_allocate(trial->harness, all_bytes(trial, spans));
    for (size_t row = 0; row < (size_t)trial->rows; row++)
        reference.quantize((const float *)values->host + row * width, width, want + row * row_spans);
    harness_expect_same_spans(trial->harness, spans->name, (const struct q8_span *)spans->host, want,
                              row_spans * trial->rows);
}

/* The buffer's values as floats, and their number. */
static const float *widen(const struct trial *trial, const struct trial_buffer *buffer, size_t *count)
{
    const bool is_f16 = buffer->comparison == COMPARE_CACHE && !trial->step.exact;
    *count = all_bytes(trial, buffer) / (is_f16 ? 2 : 4);
    if (!is_f16)
        return (const float *)buffer->host;
    float *values = harness_allocate(trial->harness, *count * sizeof *values);
    for (size_t i = 0; i < *count; i++)
        values[i] = f16_to_float(((const uint16_t *)buffer->host)[i]);
    return values;
}

void trial_compare(const struct trial *got, const struct trial *want, double tolerance)
{
    for (int i = 0; i < got->buffer_count; i++) {
        const struct trial_buffer *buffer = &got->buffers[i], *wanted = &want->buffers[i];
        if (buffer->comparison == COMPARE_SPANS) {
            check_spans(got, buffer - 1, buffer);
        } else if (buffer->comparison == COMPARE_BYTES) {
            harness_expect_same_bytes(got->harness, buffer->name, buffer->host, wanted->host, all_bytes(got, buffer));
        } else if (buffer->comparison != COMPARE_NOTHING) {
            size_t count;
            const float *values = widen(got, buffer, &count), *wanted_values = widen(want, wanted, &count);
            /* A cache's old values would water an error down, so they are compared apart. */
            const size_t old = buffer->old_values;
            if (tolerance > 0)
                harness_expect_close(got->harness, buffer->name, values + old, wanted_values + old, count - old,
                                     tolerance);
            harness_expect_same(got->harness, buffer->name, values, wanted_values, tolerance > 0 ? old : count);
        }
    }
}
