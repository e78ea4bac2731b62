/* The maxima of struct block_maxima_op, on the host. */
#pragma once

#include "device/operations.h"

/* The two halves of one block's maximum, in a row of `count` logits. */
float block_maximum_value(const float *logits, int count, int block);
int32_t first_with_value(const float *logits, int count, int block, float value);

/* The first of the highest. */
struct block_maximum highest_maximum(const struct block_maximum *maxima, int count);
