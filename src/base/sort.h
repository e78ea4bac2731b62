/* qsort for a comparison that needs a context. */
#pragma once

#include <stddef.h>

void sort_with(void *items, size_t count, size_t item_bytes, int (*compare)(const void *, const void *, void *context),
               void *context);
