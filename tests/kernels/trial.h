/* Runs one operation on one device over a sequence of steps, and keeps what it wrote for comparison.
 *
 * A scenario asks for buffers, builds its operation from them, and hands it to trial_run. Each run of a scenario within
 * a case gets the same data. Whatever is not an input starts as NaN. */
#pragma once

#include "device/cuda/gpu.h"
#include "harness.h"

enum comparison {
    COMPARE_NOTHING,
    COMPARE_CLOSE, /* floats */
    COMPARE_CACHE, /* f16, or floats in exact steps */
    COMPARE_BYTES,
    COMPARE_SPANS, /* must quantise the buffer before them */
};

struct trial_buffer {
    const char *name;
    enum comparison comparison;
    bool per_row;      /* the device then gets one step's rows at a time */
    size_t bytes;      /* of a row, or of the whole */
    size_t old_values; /* at the start of a cache */
    uint8_t *host, *device;
};

#define TRIAL_BUFFERS 16

/* The random numbers of a case. A prime, so that rows do not repeat. */
#define TRIAL_NOISE 65521

struct trial {
    struct harness *harness;
    struct device *device;
    struct gpu *gpu; /* the device, if it is one */
    const float *noise;
    int position, rows;   /* of all the steps together */
    const int *divisions; /* the rows of each step, used in turn; ends with 0 */
    bool timing;          /* steps are timed, and their results are not kept */
    struct step step;     /* `exact` is set by the caller */

    size_t noise_used;
    struct trial_buffer buffers[TRIAL_BUFFERS];
    int buffer_count;
};

/* These return memory on the device. Weights and inputs hold noise of the given deviation. */
void *trial_buffer(struct trial *trial, struct trial_buffer buffer);
float *trial_weights(struct trial *trial, size_t count, float deviation);
float *trial_input(struct trial *trial, int width, float deviation);
float *trial_output(struct trial *trial, const char *name, int width);
struct activations trial_activations(struct trial *trial, int width);

/* A cache with noise in its first `filled` values. With `whole_numbers`, its products are exact and often tie. */
void *trial_cache(struct trial *trial, size_t count, size_t filled, bool whole_numbers);

/* The host's side of the newest buffer, which may be changed until the steps begin. */
void *trial_last_host(struct trial *trial);

/* Says how the newest buffer is compared after the run. */
void trial_compare_last(struct trial *trial, const char *name, enum comparison comparison);

/* Makes every step's call, and releases the device's buffers. */
typedef void trial_call_fn(struct device *device, const struct step *step, const void *op);
void trial_run(struct trial *trial, trial_call_fn *call, const void *op);

/* Compares two finished trials of a scenario. A tolerance of 0 asks for the same bits. */
void trial_compare(const struct trial *got, const struct trial *want, double tolerance);

/* An operation at one shape. */
struct scenario {
    const char *name;
    void (*run)(struct trial *trial, const int *shape);
    int shape[6];
    int position;    /* of the first row */
    int chunk_rows;  /* if it takes more than usual to reach all the code */
    bool rounds;     /* to f16 on the way, except in exact steps */
    bool gpu_rounds; /* likewise, but only in a GPU's chunks */
    bool timed;      /* a real model's shape */
    bool only_timed; /* too large to check on an emulated GPU */
    bool by_context; /* its time depends on the position */
};

/* Each ends with a scenario that has no name. */
extern const struct scenario row_scenarios[], sequence_scenarios[];
