#include "heap.h"

#include <stdlib.h>

#define NOWHERE (-1)

bool heap_init(struct heap *heap, int capacity)
{
    *heap = (struct heap){.entries = calloc(capacity + 1, sizeof *heap->entries),
                          .positions = calloc(capacity + 1, sizeof *heap->positions)};
    if (!heap->entries || !heap->positions)
        return false;
    for (int item = 0; item < capacity; item++)
        heap->positions[item] = NOWHERE;
    return true;
}

void heap_free(struct heap *heap)
{
    free(heap->entries);
    free(heap->positions);
}

static void put(struct heap *heap, int position, struct heap_entry entry)
{
    heap->entries[position] = entry;
    heap->positions[entry.item] = position;
}

/* Moves the hole at `position` up or down to where the entry belongs. */
static void fill_hole(struct heap *heap, int position, struct heap_entry entry)
{
    while (position > 0 && heap->entries[(position - 1) / 2].key > entry.key) {
        put(heap, position, heap->entries[(position - 1) / 2]);
        position = (position - 1) / 2;
    }
    for (int child; (child = 2 * position + 1) < heap->count; position = child) {
        if (child + 1 < heap->count && heap->entries[child + 1].key < heap->entries[child].key)
            child++;
        if (heap->entries[child].key >= entry.key)
            break;
        put(heap, position, heap->entries[child]);
    }
    put(heap, position, entry);
}

void heap_insert(struct heap *heap, int item, double key)
{
    heap->count++;
    fill_hole(heap, heap->count - 1, (struct heap_entry){key, item});
}

bool heap_remove(struct heap *heap, int item)
{
    const int position = heap->positions[item];
    if (position == NOWHERE)
        return false;
    heap->positions[item] = NOWHERE;
    if (position < --heap->count)
        fill_hole(heap, position, heap->entries[heap->count]);
    return true;
}
