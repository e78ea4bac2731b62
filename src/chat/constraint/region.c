#include "chat/constraint/region.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_BYTES (64 * MIB)
#define BLOCK_BYTES (64 * KIB)

struct region_block {
    struct region_block *next;
    size_t used, size;
    max_align_t data[];
};

bool region_fail(struct region *region, const char *format, ...)
{
    if (region->failed)
        return false;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(region->failure.message, sizeof region->failure.message, format, arguments);
    va_end(arguments);
    region->failure.code = ERROR_USAGE;
    region->failed = true;
    return false;
}

bool region_fail_for_memory(struct region *region)
{
    region->failed = true;
    return error_no_memory(&region->failure, "the schema");
}

static bool fail_for_size(struct region *region)
{
    return region_fail(region, "the schema is too complex to enforce; use fewer alternatives or simpler patterns");
}

bool region_spend(struct region *region, size_t steps)
{
    if (region->failed || steps > REGION_MAX_STEPS - region->steps)
        return fail_for_size(region);
    region->steps += steps;
    return true;
}

void *region_allocate(struct region *region, size_t count, size_t size)
{
    if (region->failed || region->bytes > MAX_BYTES || count > (MAX_BYTES - region->bytes) / size) {
        fail_for_size(region);
        return NULL;
    }
    const size_t bytes = ROUND_UP(count * size, _Alignof(max_align_t));
    struct region_block *block = region->blocks;
    if (!block || bytes > block->size - block->used) {
        const size_t block_size = MAX(bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + block_size);
        if (!block) {
            region_fail_for_memory(region);
            return NULL;
        }
        block->next = region->blocks;
        block->size = block_size;
        region->blocks = block;
        region->bytes += block_size;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

char *region_copy(struct region *region, const char *text, size_t length)
{
    char *copy = region_allocate(region, length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

void region_free(struct region *region)
{
    while (region->blocks) {
        struct region_block *block = region->blocks;
        region->blocks = block->next;
        free(block);
    }
}
