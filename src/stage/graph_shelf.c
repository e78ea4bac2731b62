#include "stage/graph_shelf.h"

#include <stddef.h>

static bool is_same_shape(struct graph_shape a, struct graph_shape b)
{
    return a.kind == b.kind && a.rows == b.rows && a.is_shared == b.is_shared && a.reach == b.reach && a.head == b.head;
}

struct gpu_graph **graph_shelf_find(struct graph_shelf *shelf, struct graph_shape shape, struct gpu_graph **evicted)
{
    struct shelved_graph *oldest = shelf->graphs;
    *evicted = NULL;
    for (struct shelved_graph *entry = shelf->graphs; entry < shelf->graphs + SHELF_GRAPHS; entry++) {
        if (is_same_shape(entry->shape, shape)) {
            entry->last_use = ++shelf->uses;
            return &entry->graph;
        }
        oldest = entry->last_use < oldest->last_use ? entry : oldest;
    }
    *evicted = oldest->graph;
    *oldest = (struct shelved_graph){shape, NULL, ++shelf->uses};
    return &oldest->graph;
}
