#include "base/sort.h"

#include <stdlib.h>

void sort_with(void *items, size_t count, size_t item_bytes, int (*compare)(const void *, const void *, void *context),
               void *context)
{
    qsort_r(items, count, item_bytes, compare, context);
}
