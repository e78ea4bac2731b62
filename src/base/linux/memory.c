#include "base/memory.h"

#include <malloc.h>
#include <stdlib.h>

/* A tail call, so that the fault injector of the tests can tell the callers apart. */
void *memory_allocate_aligned(size_t alignment, size_t bytes)
{
    return memalign(alignment, bytes);
}

void memory_free_aligned(void *memory)
{
    free(memory);
}

void memory_trim(void)
{
    malloc_trim(0);
}

void memory_use_one_heap(void)
{
    mallopt(M_ARENA_MAX, 1);
}
