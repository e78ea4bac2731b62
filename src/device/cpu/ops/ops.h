/* The CPU's operations, and what they have in common. Each divides its work into items whose results do not depend on
 * the thread that runs them. */
#pragma once

#include "base/numbers.h"
#include "device/cpu/cpu.h"
#include "device/cpu/ops/loops.h"

struct cpu {
    struct device device;
    struct pool *pool;
    struct cpu_kernels kernels;
    const struct cpu_loops *loops;
    uint8_t *scratch;     /* [threads][scratch_bytes] */
    size_t scratch_bytes; /* grows with the shapes of heads and rows, never with the context */
    bool failed;          /* the scratch memory could not grow */
};

/* What the items of a job see. */
struct job {
    const struct cpu *cpu;
    const struct step *step;
    const void *op;
};

struct work {
    void (*function)(const struct job *job, int item, float *scratch);
    int items;
    size_t item_values; /* about how many values an item reads; small items are run together, on one thread if few */
    size_t scratch_values;
};

/* Returns when every item has run. */
void cpu_share(struct device *device, const struct step *step, const void *op, struct work work);

static inline float *activation_row(const struct activations *rows, size_t row)
{
    return rows->values + row * rows->width;
}

/* Writes a row's second form, if it has one. */
void cpu_quantize_row(const struct cpu *cpu, const struct activations *rows, size_t row);

/* 1 / sqrt(mean(input^2) + epsilon) */
float cpu_inverse_rms(const struct cpu *cpu, const float *input, int width, float epsilon);

/* output = rms(input) . weights; the output may be the input. */
void cpu_normalize(const struct cpu *cpu, float *output, const float *input, const float *weights, int width,
                   float epsilon);

/* Copies head `index` of a cache, counted across positions, to f32, and pads it with zeros as a row of a tile. */
void cpu_load_head(const struct job *job, float *output, const void *cache, size_t index, int width);
void cpu_store_head(const struct job *job, void *cache, size_t index, const float *input, int width);

/* A rope's angles at one position. */
struct turns {
    float cosines[MAX_HEAD_WIDTH / 2], sines[MAX_HEAD_WIDTH / 2];
};

void cpu_find_turns(struct turns *turns, const struct rope *rope, int position);
void cpu_turn_head(float *head, const struct rope *rope, const struct turns *turns);

/* The rows at the start of a step that attend to every earlier position. */
int cpu_dense_rows(const struct step *step, const struct selection *selection);

void cpu_multiply(struct device *device, const struct step *step, const struct multiply_op *op);
void cpu_experts(struct device *device, const struct step *step, const struct experts_op *op);
void cpu_route(struct device *device, const struct step *step, const struct route_op *op);
void cpu_combine(struct device *device, const struct step *step, const struct combine_op *op);
void cpu_residual(struct device *device, const struct step *step, const struct residual_op *op);
void cpu_activate(struct device *device, const struct step *step, const struct activate_op *op);
void cpu_mix(struct device *device, const struct step *step, const struct mix_op *op);
void cpu_ngram_gate(struct device *device, const struct step *step, const struct ngram_gate_op *op);
void cpu_gate_heads(struct device *device, const struct step *step, const struct gate_heads_op *op);
void cpu_convolve(struct device *device, const struct step *step, const struct convolve_op *op);
void cpu_delta(struct device *device, const struct step *step, const struct delta_op *op);
void cpu_prepare_heads(struct device *device, const struct step *step, const struct prepare_heads_op *op);
void cpu_select(struct device *device, const struct step *step, const struct select_op *op);
void cpu_attend(struct device *device, const struct step *step, const struct attend_op *op);
