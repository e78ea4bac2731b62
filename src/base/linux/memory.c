#include "base/memory.h"

#include <malloc.h>
#include <stdlib.h>

void *memory_allocate_aligned(size_t alignment, size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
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
