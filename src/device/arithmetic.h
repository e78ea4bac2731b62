/* The one arithmetic: what every CPU tier and the GPU compute, bit for bit, so that placement and timing never change
 * an answer. Everything is built without contraction or flushing to zero: each operation written here is one rounding.
 *
 * A row is cut into spans of 256 values and a span into 8 groups of 32; what lies past the row's end counts as zero.
 * tree(t) adds neighbours first: ((t0 + t1) + (t2 + t3)) + ((t4 + t5) + (t6 + t7)).
 *
 * Quantised weights (struct quant_group) times int8 activations (struct q8_span). For group g, in integers:
 *     I[g] = steps[g] * sum over both halves h of sub_scales[h] * dot(weight codes, activation codes)
 *     M[g] = sum over both halves h of sub_minima[h] * sums[2g + h]
 *     term(I, M) = scale * (float)I, or for a type with minima fma(minimum, (float)M, scale * (float)I)
 * A span's value is term(sum of I, sum of M) for types with blocks of 256 (the sums fit in 32 bits), and
 * tree(term(I[g], M[g])) for the others. From total = 0, spans in order: total = fma(value, span's scale, total).
 * NVFP4 has a scale for each half, so its term is fma(second_scale, (float)I1, scale * (float)I0), of the halves of
 * I[g].
 *
 * Float weights, and dequantised weights under --exact, times f32 activations:
 *     a[j] = 0, then for s = 0..3: a[j] = fma(w[64s + j], x[64s + j], a[j])       j = 0..63
 * A span's value is the tree of the 8 trees of a[8l .. 8l + 7]. From total = 0, spans in order: total += value.
 * Only a GPU's prefill departs from this: it multiplies float weights on the f16 tensor cores.
 *
 * An expert is down * glu(gate * x, up * x), its hidden row quantised like any other. If it has a scale or a bias for
 * one of those products, the total is multiplied by the one, and then the other is added. */
#pragma once

#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "format/quant.h"

#ifdef __CUDACC__
#define ANY_DEVICE __host__ __device__ __forceinline__
#else
#define ANY_DEVICE static inline
#endif

#define SPAN_VALUES 256
#define SPAN_GROUPS (SPAN_VALUES / GROUP_VALUES)
#define SPAN_MAX_STEP 16
#define FLOAT_CHAINS 64 /* the a[j] above */

/* The most rows of a decode step. Static assertions stand wherever a type, a mask or a block of threads limits it. */
#define MAX_DECODE_ROWS 16

/* 256 activations in int8: value i is scale * steps[i / 32] * codes[i]. The integer steps give nearly the accuracy of
 * a float scale for each group, while a block of 256 weights still needs only one conversion to float. */
struct q8_span {
    int8_t codes[SPAN_VALUES];     /* -127..127 */
    int16_t sums[2 * SPAN_GROUPS]; /* of each 16 codes, times their step */
    int16_t steps[SPAN_GROUPS];    /* 1..SPAN_MAX_STEP */
    float scale;
    uint32_t padding[3]; /* to five cache lines; holds anything */
};

ANY_DEVICE int span_count(int values)
{
    return (values + SPAN_VALUES - 1) / SPAN_VALUES;
}

/* Of two values without signs, whose bits rise with them. A NaN has the highest, so it reaches the span's scale and
 * then the logits, where the engine reports it. */
ANY_DEVICE float larger_magnitude(float a, float b)
{
    int32_t a_bits, b_bits;
    memcpy(&a_bits, &a, sizeof a);
    memcpy(&b_bits, &b, sizeof b);
    const int32_t bits = a_bits > b_bits ? a_bits : b_bits;
    memcpy(&a, &bits, sizeof a);
    return a;
}

/* Quantising takes the largest magnitudes of the span and of the group. code = rintf(value * group_inverse). */
ANY_DEVICE float span_scale(float span_max)
{
    return span_max < 1e-30F ? 0.0F : span_max / (127.0F * SPAN_MAX_STEP);
}

ANY_DEVICE int group_step(float group_max, float span_max)
{
    const float step = ceilf(group_max / span_max * SPAN_MAX_STEP);
    return step >= 1.0F ? (int)step : 1;
}

ANY_DEVICE float group_inverse(float scale, int step)
{
    return scale > 0.0F ? 1.0F / (scale * (float)step) : 0.0F;
}

/* e^x within 3e-7 for |x| <= 87, and its value at those limits beyond them. Free of branches, so loops vectorise. */
ANY_DEVICE float exponential(float x)
{
    const float rounder = 0x1.8p23F; /* leaves a rounded integer in the low bits */
    x = x < -87.0F ? -87.0F : x;
    x = x > 87.0F ? 87.0F : x;
    const float shifted = fmaf(x, 0x1.715476p0F, rounder), power = shifted - rounder;
    const float rest = fmaf(power, -0x1.7f7d1cp-20F, fmaf(power, -0x1.62e4p-1F, x));
    float series = fmaf(rest, 1.0F / 720, 1.0F / 120);
    series = fmaf(series, rest, 1.0F / 24);
    series = fmaf(series, rest, 1.0F / 6);
    series = fmaf(series, rest, 0.5F);
    series = fmaf(series, rest, 1.0F);
    series = fmaf(series, rest, 1.0F);
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    float two_to_power;
    memcpy(&two_to_power, &bits, sizeof bits);
    return series * two_to_power;
}

/* x / (1 + e) for a finite x and an `e` from exponential(), correctly rounded. A GPU's own division branches for
 * operands that cannot occur here, which keeps neighbouring ones from overlapping. */
ANY_DEVICE float over_one_plus(float x, float e)
{
    const float divisor = 1.0F + e;
#ifdef __CUDA_ARCH__
    const float rough = __fdividef(1.0F, divisor), inverse = fmaf(rough, fmaf(-divisor, rough, 1.0F), rough);
    const float quotient = x * inverse;
    return copysignf(fmaf(fmaf(-divisor, quotient, x), inverse, quotient), x);
#else
    return x / divisor;
#endif
}

ANY_DEVICE float sigmoid(float x)
{
    return over_one_plus(1.0F, exponential(-x));
}

ANY_DEVICE float silu(float x)
{
    return over_one_plus(x, exponential(-x));
}

ANY_DEVICE float softplus(float x)
{
    return x > 20.0F ? x : log1pf(exponential(x));
}

/* Within 1e-6 of its value. Near zero the exponential would cancel, so there it is a series. */
ANY_DEVICE float hyperbolic_tangent(float x)
{
    const float square = x * x;
    float series = fmaf(square, 62.0F / 2835, -17.0F / 315);
    series = fmaf(series, square, 2.0F / 15);
    series = fmaf(series, square, -1.0F / 3);
    const float near_zero = fmaf(x * square, series, x), beyond = 1.0F - 2.0F / (exponential(2.0F * x) + 1.0F);
    return square < 0.09F ? near_zero : beyond;
}

/* Near x for small values, and never beyond the limit. */
ANY_DEVICE float soft_cap(float x, float limit)
{
    return limit * hyperbolic_tangent(x / limit);
}

/* A gated linear unit: how a feed-forward network's gate and up products become its hidden row. */
enum glu_kind {
    GLU_SILU,
    GLU_GELU,    /* in its tanh form */
    GLU_CLAMPED, /* gpt-oss's */
    GLU_CAPPED,  /* Inkling's */
};

struct glu {
    enum glu_kind kind;
    float gate_limit, up_limit; /* of the last two */
};

ANY_DEVICE float apply_glu(struct glu unit, float gate, float up)
{
    if (unit.kind == GLU_SILU)
        return silu(gate) * up;
    if (unit.kind == GLU_GELU)
        return gate * sigmoid(gate * fmaf(gate * gate, 0.0713548163F, 1.5957691216F)) * up;
    if (unit.kind == GLU_CAPPED)
        return soft_cap(gate, unit.gate_limit) * sigmoid(gate) * soft_cap(up, unit.up_limit);
    gate = gate > unit.gate_limit ? unit.gate_limit : gate;
    up = up > unit.up_limit ? unit.up_limit : up;
    up = up < -unit.up_limit ? -unit.up_limit : up;
    return gate * sigmoid(1.702F * gate) * (up + 1.0F);
}
