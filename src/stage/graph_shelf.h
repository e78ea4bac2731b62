/* Which of a stage's CUDA graphs are kept. It neither records nor destroys them, so it is tested without a GPU. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "stage/shortlist.h"

/* What a decode step, or the work after it, replays. The CPU runs the same operations without recording them. */
enum graph_kind {
    GRAPH_DECODE,
    GRAPH_VERIFY, /* a tentative decode step */
    GRAPH_COMMIT,
    GRAPH_FOLLOW, /* only fills the draft layer's KV cache */
    GRAPH_DRAFT,  /* the draft layer and its head */
    GRAPH_KINDS,
};

/* How far the sequences of a graph's step reach. What only long ones need costs the others nothing. */
enum graph_reach {
    REACH_NEAR,   /* the indexer's launches are sized for NEAR_POSITIONS */
    REACH_FAR,    /* and here for the whole context */
    REACH_CACHED, /* likewise, and sparse attention goes through the block cache */
};

/* What tells one graph from another. */
struct graph_shape {
    enum graph_kind kind;
    int rows;
    bool is_shared; /* by several sequences */
    enum graph_reach reach;
    enum shortlist_size head;
};

/* A graph is recorded when it is first needed, and takes VRAM. So the one that has been unused longest makes way. */
#define SHELF_GRAPHS 32

/* Start from {0}. */
struct graph_shelf {
    struct shelved_graph {
        struct graph_shape shape;
        struct gpu_graph *graph;
        uint64_t last_use;
    } graphs[SHELF_GRAPHS];
    uint64_t uses;
};

/* Where the graph of this shape is, or is to be put. In that case its graph is NULL, and `evicted` gets the one that
 * was there, if any. */
struct gpu_graph **graph_shelf_find(struct graph_shelf *shelf, struct graph_shape shape, struct gpu_graph **evicted);
