/* The peaks of struct peaks_op, on the host. */
#pragma once

#include "device/operations.h"

/* The two halves of one block's peak, in a row of `count` logits. */
float peak_of_block(const float *logits, int count, int block);
int32_t first_with_value(const float *logits, int count, int block, float value);

/* The first of the highest. */
struct peak highest_peak(const struct peak *peaks, int count);
