/* A min-heap of the items 0..capacity-1 from which any item can be removed. */
#pragma once

#include <stdbool.h>

struct heap {
    struct heap_entry {
        double key;
        int item;
    } * entries; /* entries[0] has the lowest key */
    int *positions;
    int count;
};

/* Call heap_free whatever the result. */
bool heap_init(struct heap *heap, int capacity);
void heap_free(struct heap *heap);

void heap_insert(struct heap *heap, int item, double key);

/* False if the item was not there. */
bool heap_remove(struct heap *heap, int item);
