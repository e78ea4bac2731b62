/* What ISO C's allocator lacks on some systems. Large blocks are in pages.h. */
#pragma once

#include <stddef.h>

/* `alignment` is a power of two, and at least a pointer's size. NULL on failure. */
void *memory_allocate_aligned(size_t alignment, size_t bytes);
void memory_free_aligned(void *memory);

/* Gives the heap's free memory back to the system. */
void memory_trim(void);

/* Has all threads allocate from one heap, since memory_trim cannot shrink the others. Call it before threads start. */
void memory_use_one_heap(void);
