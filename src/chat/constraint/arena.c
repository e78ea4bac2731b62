#include "chat/constraint/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_BYTES (64 * MIB)
#define BLOCK_BYTES (64 * KIB)

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    max_align_t data[];
};

bool arena_fail(struct arena *arena, const char *format, ...)
{
    if (arena->failed)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(arena->failure.message, sizeof arena->failure.message, format, arguments);
    va_end(arguments);
    arena->failure.code = ERROR_USAGE;
    arena->failed = true;
    return false;
}

bool arena_fail_for_memory(struct arena *arena)
{
    arena->failed = true;
    return error_no_memory(&arena->failure, "the schema");
}

static bool fail_for_size(struct arena *arena)
{
    return arena_fail(arena, "the schema is too complex to enforce; use fewer alternatives or simpler patterns");
}

bool arena_spend(struct arena *arena, size_t steps)
{
    if (arena->failed || steps > ARENA_MAX_STEPS - arena->steps)
        return fail_for_size(arena);
    arena->steps += steps;
    return true;
}

void *arena_allocate(struct arena *arena, size_t count, size_t size)
{
    if (arena->failed || arena->bytes > MAX_BYTES || count > (MAX_BYTES - arena->bytes) / size) {
        fail_for_size(arena);
        return NULL;
    }
    const size_t bytes = ROUND_UP(count * size, _Alignof(max_align_t));
    struct arena_block *block = arena->blocks;
    if (!block || bytes > block->size - block->used) {
        const size_t block_size = MAX(bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + block_size);
        if (!block) {
            arena_fail_for_memory(arena);
            return NULL;
        }
        block->next = arena->blocks;
        block->size = block_size;
        arena->blocks = block;
        arena->bytes += block_size;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

char *arena_copy(struct arena *arena, const char *text, size_t length)
{
    char *copy = arena_allocate(arena, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}
