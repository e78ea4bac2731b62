/* The one harness that checks and times kernels. A case looks like this:
 *
 *     if (harness_begin(harness, "avx2/q8_product/%s", name)) {
 *         ... make data, run the kernel, harness_expect_* ...
 *         if (harness_is_timing(harness))
 *             harness_time(harness, &workload);
 *         harness_end(harness);
 *     }
 *
 * A case's random numbers depend only on the seed and its name, so it fails the same way when run alone. */
#pragma once

#include "device/operations.h"

struct harness;

void check_cpu_kernels(struct harness *harness);
void check_device_products(struct harness *harness);
void check_device_operations(struct harness *harness);

/* False if the command line's filters leave the case out. */
bool harness_begin(struct harness *harness, const char *format, ...) __attribute__((format(printf, 2, 3)));
void harness_end(struct harness *harness);

/* Says that this machine cannot run a family of cases. They count as neither passed nor failed. */
void harness_skip(struct harness *harness, const char *what, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Zeroed memory that lasts until the case ends. It ends at a page that faults, so it is aligned as `bytes` is.
 * Never NULL: without memory the program ends. */
void *harness_allocate(struct harness *harness, size_t bytes);

uint32_t harness_random(struct harness *harness);

/* Roughly normal, with this standard deviation. */
float harness_normal(struct harness *harness, float deviation);
float *harness_floats(struct harness *harness, size_t count, float deviation);

/* Random valid blocks of any type, whose values have a deviation near 1 / sqrt(cols). */
struct matrix harness_matrix(struct harness *harness, enum quant_type type, int rows, int cols);

/* Overwrites a quantised block's scale, and its minimum if it has one, with about this value. */
void harness_set_block_scale(enum quant_type type, uint8_t *block, float scale);

/* Each fails the case and says why; `what` names the data. The comparisons return whether they held. */
void harness_fail(struct harness *harness, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool harness_expect_same_bytes(struct harness *harness, const char *what, const void *got, const void *want,
                               size_t bytes);

/* The same bits, and no NaN. */
bool harness_expect_same(struct harness *harness, const char *what, const float *got, const float *want, size_t count);

/* |got - want| <= tolerance * |want| in L2, and no NaN. */
bool harness_expect_close(struct harness *harness, const char *what, const float *got, const float *want, size_t count,
                          double tolerance);

/* Everything but the padding. */
bool harness_expect_same_spans(struct harness *harness, const char *what, const struct q8_span *got,
                               const struct q8_span *want, size_t count);

struct workload {
    const char *label; /* printed after the case's name; or NULL */

    /* `call` counts up, so that each call can take another copy of the weights and find the caches cold. */
    void (*run)(void *context, size_t call);
    void (*wait)(void *context); /* for calls that return early; or NULL */
    void *context;
    double bytes, operations; /* of one call; a multiply-add is two operations */
    int repeats;              /* if each `run` makes several calls, as a recorded graph does */
};

/* Whether --time was given. */
bool harness_is_timing(const struct harness *harness);

/* Prints the time of a call in the fastest of several batches, as microseconds, GB/s and GOP/s. */
void harness_time(struct harness *harness, const struct workload *workload);
