#include "device/peaks.h"

#include <math.h>

#include "base/numbers.h"

#define LANES 16

/* Ignores NaNs, as MAX does in its first operand. */
static float highest(const float *values, int count)
{
    float peak = -INFINITY;
    for (int i = 0; i < count; i++)
        peak = MAX(values[i], peak);
    return peak;
}

/* In independent lanes, so that the compiler may use vectors. */
static float highest_of_whole_block(const float *values)
{
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        float peak = -INFINITY;
#pragma GCC unroll 16
        for (int i = 0; i < PEAK_BLOCK; i += LANES)
            peak = MAX(values[i + lane], peak);
        lanes[lane] = peak;
    }
    return highest(lanes, LANES);
}

float peak_of_block(const float *logits, int count, int block)
{
    const int first = block * PEAK_BLOCK, left = count - first;
    return left >= PEAK_BLOCK ? highest_of_whole_block(logits + first) : highest(logits + first, left);
}

int32_t first_with_value(const float *logits, int count, int block, float value)
{
    const int first = block * PEAK_BLOCK, end = MIN(first + PEAK_BLOCK, count);
    for (int32_t id = first; id < end && value > -INFINITY; id++)
        if (logits[id] == value)
            return id;
    return first;
}

struct peak highest_peak(const struct peak *peaks, int count)
{
    struct peak best = peaks[0];
    for (int i = 1; i < count; i++)
        if (peaks[i].value > best.value)
            best = peaks[i];
    return best;
}
