/* Quantised weights times int8 activations: each span of a tile is unpacked once, then meets every input. */
#pragma once

#include "device/cpu/simd/unpack.h"

/* The constants that the loops are compiled for. */
struct variant {
    enum scaling scaling;
    enum code_range range;
    int inputs;
};

/* sums[i] += I[g] of arithmetic.h, but with the codes' bias still in it. Sums may wrap until that is taken off. */
INLINE void add_group(struct variant variant, const struct lane_group *group, int g, const struct q8_span *const *spans,
                      words *sums)
{
    const int run_words = MIN(longest_run(variant.range), GROUP_WORDS / (variant.scaling == HALF_SUB_SCALES ? 2 : 1));
    EACH (run, GROUP_WORDS / run_words) {
        const int first = run * run_words;
        words runs[INPUT_TILE] = {0};
        EACH (w, run_words)
            EACH (i, variant.inputs)
                runs[i] = add_dot(runs[i], group->codes[first + w],
                                  spans[i]->codes + g * GROUP_VALUES + 4 * (first + w), variant.range);
        EACH (i, variant.inputs) {
            words factor = step_factor(spans[i], g);
            if (variant.scaling != GROUP_SCALES)
                factor = scale_factor(factor, group->sub_scales, variant.scaling == HALF_SUB_SCALES && first >= 4);
            sums[i] = add_scaled(sums[i], runs[i], factor);
        }
    }
}

/* The span's value for types with a scale for each group. */
INLINE void values_by_group(struct variant variant, const struct lane_span *weights, const struct q8_span *const *spans,
                            floats *values)
{
    const words ones = splat(0x10001), unbias = both(splat(-weights->bias));
    floats terms[INPUT_TILE][SPAN_GROUPS];
    for (int g = 0; g < SPAN_GROUPS; g++) {
        const struct lane_group *group = &weights->groups[g];
        if (g >= weights->group_count) {
            EACH (i, variant.inputs)
                terms[i][g] = (floats){0};
            continue;
        }
        words sums[INPUT_TILE] = {0};
        add_group(variant, group, g, spans, sums);
        if (weights->has_minima) {
            EACH (i, variant.inputs) {
                const floats minima = to_floats(add_pair_dot(splat(0), ones, spans[i]->sums + 2 * g));
                terms[i][g] = multiply_add(group->minimum, minima, group->scale * to_floats(sums[i]));
            }
        } else {
            const bool is_biased = variant.range != CODES_WIDE || WIDE_BIAS;
            EACH (i, variant.inputs)
                terms[i][g] = group->scale *
                              to_floats(is_biased ? add_pair_dot(sums[i], unbias, spans[i]->sums + 2 * g) : sums[i]);
        }
    }
    EACH (i, variant.inputs)
        values[i] = tree(terms[i]);
}

/* The span's value for types with blocks of 256. The bias comes off by the same sum that minima need. */
INLINE void values_by_block(struct variant variant, const struct lane_span *weights, const struct q8_span *const *spans,
                            floats *values)
{
    const struct lane_group *groups = weights->groups;
    words sums[INPUT_TILE] = {0}, offsets[INPUT_TILE] = {0};
    for (int g = 0; g < SPAN_GROUPS; g++)
        add_group(variant, &groups[g], g, spans, sums);
    for (int g = 0; g < SPAN_GROUPS; g++) {
        const words factors = weights->has_minima ? groups[g].sub_minima : groups[g].sub_scales;
        EACH (i, variant.inputs)
            offsets[i] = add_pair_dot(offsets[i], factors, spans[i]->sums + 2 * g);
    }
    EACH (i, variant.inputs) {
        if (weights->has_minima)
            values[i] = multiply_add(groups->minimum, to_floats(offsets[i]), groups->scale * to_floats(sums[i]));
        else
            values[i] = groups->scale * to_floats(sums[i] - offsets[i] * weights->bias);
    }
}

/* One span of a tile, and the inputs that it has yet to meet. */
struct span_job {
    const struct lane_span *weights;
    int index; /* of the span in a row */
    const struct q8_span *const *inputs;
    floats *totals;
    int count;
};

/* Takes inputs off the job, variant.inputs at a time. */
INLINE void multiply_inputs(struct variant variant, struct span_job *job)
{
    for (; job->count >= variant.inputs; job->count -= variant.inputs) {
        const struct q8_span *spans[INPUT_TILE];
        floats values[INPUT_TILE];
        EACH (i, variant.inputs)
            spans[i] = job->inputs[i] + job->index;
        if (variant.scaling == GROUP_SCALES)
            values_by_group(variant, job->weights, spans, values);
        else
            values_by_block(variant, job->weights, spans, values);
        EACH (i, variant.inputs)
            job->totals[i] = multiply_add(values[i], splat_float(spans[i]->scale), job->totals[i]);
        job->inputs += variant.inputs;
        job->totals += variant.inputs;
    }
}

INLINE void multiply_with_range(enum scaling scaling, enum code_range range, struct span_job job)
{
    multiply_inputs((struct variant){scaling, range, INPUT_TILE}, &job);
    if (INPUT_TILE > 4)
        multiply_inputs((struct variant){scaling, range, 4}, &job);
    multiply_inputs((struct variant){scaling, range, 2}, &job);
    multiply_inputs((struct variant){scaling, range, 1}, &job);
}

INLINE void multiply_with_scaling(enum scaling scaling, enum code_range range, struct span_job job)
{
    if (range == CODES_WIDE || longest_run(CODES_WIDE) == GROUP_WORDS)
        multiply_with_range(scaling, CODES_WIDE, job);
    else if (range == CODES_MEDIUM)
        multiply_with_range(scaling, CODES_MEDIUM, job);
    else
        multiply_with_range(scaling, CODES_NARROW, job);
}

/* Turns the type's properties into constants. */
static void multiply_span(const struct lane_type *type, struct span_job job)
{
    if (type->scaling == GROUP_SCALES)
        multiply_with_scaling(GROUP_SCALES, type->range, job);
    else if (type->scaling == GROUP_SUB_SCALES)
        multiply_with_scaling(GROUP_SUB_SCALES, type->range, job);
    else
        multiply_with_scaling(HALF_SUB_SCALES, type->range, job);
}

static void q8_product(const struct matrix *weights, const struct q8_span *const *inputs, float *const *outputs,
                       int count)
{
    struct lane_span span;
    const struct span_reader reader = span_reader_start(weights, &span);
    for (int row = 0; row < weights->rows; row += LANES) {
        struct tile tile;
        floats totals[TASK_PICKS];
        tile_start(&tile, weights, row);
        memset(totals, 0, count * sizeof *totals);
        for (int s = 0; s < span_count(weights->cols); s++) {
            read_span(&reader, &tile, s, &span);
            multiply_span(reader.type, (struct span_job){&span, s, inputs, totals, count});
        }
        tile_write(weights, row, totals, outputs, count);
    }
}
