/* Prefetches that run through a matrix in address order, at the pace of the work and ahead of it, and then on as its
 * struct read_ahead says. Their addresses are numbers, since they may lie anywhere. */
#pragma once

#include "device/cpu/kernels.h"
#include "device/cpu/simd/lanes.h"

#define CACHE_LINE 64

struct prefetcher {
    uintptr_t first;     /* what goes with the matrix's first byte */
    uintptr_t end, next; /* on reaching the one, prefetches go on from the other */
};

/* Into the second level of cache, which can await many more lines than the first. */
INLINE void prefetch(uintptr_t address, int bytes)
{
    EACH (line, DIVIDE_UP(bytes, CACHE_LINE))
        __builtin_prefetch((const void *)(address + line * CACHE_LINE), 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_burst(uintptr_t address, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE)
        prefetch(address + offset, 1);
}

/* The caller works on `rows_at_once` rows together. */
INLINE struct prefetcher prefetcher_start(const struct matrix *weights, const struct read_ahead *ahead,
                                          int rows_at_once)
{
    const uintptr_t data = (uintptr_t)weights->data;
    const size_t lead = read_ahead_lead(weights, rows_at_once);
    const size_t bytes = weights->rows * weights->row_bytes + ahead->more_bytes;
    if (ahead->is_cold)
        prefetch_burst(data, MIN(lead, bytes));
    /* With nowhere to go, they go back over what they have fetched. */
    return (struct prefetcher){data + lead, data + bytes, ahead->next ? (uintptr_t)ahead->next : data + bytes - lead};
}

/* Where the prefetches begin that go with `bytes` of the matrix from `offset` on. */
INLINE uintptr_t prefetcher_place(const struct prefetcher *prefetcher, size_t offset, size_t bytes)
{
    const uintptr_t place = prefetcher->first + offset;
    if (place >= prefetcher->end)
        return prefetcher->next + (place - prefetcher->end);
    if (place + bytes > prefetcher->end)
        prefetch_burst(prefetcher->next, place + bytes - prefetcher->end);
    return place;
}
