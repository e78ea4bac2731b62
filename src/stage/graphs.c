/* Decode steps, commits and drafts are recorded as CUDA graphs, for each number of rows, and then replayed. A
 * lone sequence has graphs of its own, whose launches have no blocks for others. */
#include "stage/internals.h"

#include "device/block_maxima.h"

/* The blocks of a launch that find nothing to do cost little up to here. */
#define NEAR_POSITIONS 32768

static void queue_trunk_and_head(struct local_stage *stage, const struct pass *pass)
{
    stage_queue_trunk(stage, pass);
    if (!stage->model->config.span.has_head)
        return;
    forward_head(pass, pass->space->residual, stage->logits.on_device);
    logits_download_best(stage, pass, stage->model->config.vocabulary, BEST_LOGIT_BLOCKS);
}

static bool runs_in_background(const struct local_stage *stage, enum graph_kind kind)
{
    return kind == GRAPH_COMMIT && stage->graphs.committed;
}

static void queue_operations(struct local_stage *stage, struct graph_shape shape)
{
    const enum graph_kind kind = shape.kind;
    struct graphs *graphs = &stage->graphs;
    struct workspace space = runs_in_background(stage, kind) ? graphs->commit_workspace : graphs->workspace;
    if (shape.reach == REACH_NEAR)
        space.context = MIN(space.context, NEAR_POSITIONS);
    struct pass pass = stage_decode_pass(stage, shape.rows);
    pass.space = &space;
    pass.step.pages = kv_cache_pages(&stage->kv, shape.reach == REACH_CACHED);
    if (stage->offload)
        pass.experts = decode_runner(stage->offload->decodes);
    pass.step.most_segments = shape.is_shared ? MIN(shape.rows, stage->plan.sequences) : 1;
    pass.step.tentative = kind == GRAPH_VERIFY;
    pass.journal = kind == GRAPH_VERIFY || kind == GRAPH_COMMIT ? &graphs->journal : NULL;
    struct graph_rows *rows = runs_in_background(stage, kind) ? graphs->commit_rows : graphs->rows;
    pass.step.segments = rows->segments;
    pass.step.states = rows->states;
    pass.step.positions = stage->model->config.pictures.possible ? rows->positions : NULL;
    if (kind == GRAPH_FOLLOW || kind == GRAPH_DRAFT) {
        drafter_queue(stage, &pass, kind);
        return;
    }
    stage->device->ops->upload(stage->device, rows, &graphs->staged_rows[kind], sizeof *rows);
    if (kind == GRAPH_COMMIT)
        forward_commit(&pass);
    else
        queue_trunk_and_head(stage, &pass);
}

/* In a profile, all that only speculative decoding needs is one part. A commit in the background must leave the
 * timeline alone. */
static void queue_graph(struct local_stage *stage, struct graph_shape shape)
{
    const enum graph_kind kind = shape.kind;
    struct device *device = stage->device;
    struct timeline *timeline = device->timeline;
    const bool is_on_main = !runs_in_background(stage, kind);
    if (kind != GRAPH_DECODE && kind != GRAPH_VERIFY) {
        if (is_on_main)
            device_mark(device, PART_DRAFT);
        device->timeline = NULL;
    }
    queue_operations(stage, shape);
    device->timeline = timeline;
    if (is_on_main)
        device_mark(device, PART_IDLE);
}

/* The other kinds neither attend nor need experts. */
static bool runs_whole_layers(enum graph_kind kind)
{
    return kind == GRAPH_DECODE || kind == GRAPH_VERIFY || kind == GRAPH_DRAFT;
}

/* The layers whose experts a graph needs. */
static struct layer_range expert_layers(const struct local_stage *stage, enum graph_kind kind)
{
    return stage->offload && runs_whole_layers(kind) ? stage_expert_layers(stage, kind == GRAPH_DRAFT)
                                                     : (struct layer_range){0};
}

static enum graph_reach find_reach(const struct local_stage *stage, enum graph_kind kind, const struct batch *batch)
{
    if (!runs_whole_layers(kind) || !stage->kv.sizes.sparse_layers)
        return REACH_NEAR;
    if (kv_cache_step_is_cached(&stage->kv))
        return REACH_CACHED;
    for (int i = 0; i < batch->count; i++)
        if (batch->segments[i].position + batch->segments[i].rows > NEAR_POSITIONS)
            return REACH_FAR;
    return REACH_NEAR;
}

static void stage_rows(struct local_stage *stage, enum graph_kind kind, const struct batch *batch)
{
    struct graph_rows *rows = &stage->graphs.staged_rows[kind];
    memcpy(rows->segments, batch->segments, sizeof rows->segments);
    stage_find_positions(stage, batch, rows->positions);
    for (int i = 0; i < batch->count; i++)
        rows->states[i] = kv_cache_state(&stage->kv, batch->segments[i].sequence);
}

/* Records it if need be. */
static struct gpu_graph *find_graph(struct local_stage *stage, struct graph_shape shape, struct error *err)
{
    struct gpu *gpu = stage->devices.gpu;
    struct graph_shelf *shelf = &stage->graphs.shelves[shape.kind == GRAPH_VERIFY ? GRAPH_DECODE : shape.kind];
    struct gpu_graph *evicted, **graph = graph_shelf_find(shelf, shape, &evicted);
    gpu_graph_destroy(gpu, evicted);
    if (!*graph) {
        gpu_record_begin(gpu);
        queue_graph(stage, shape);
        *graph = gpu_record_end(gpu, err);
    }
    return *graph;
}

bool stage_launch(struct local_stage *stage, enum graph_kind kind, const struct batch *batch, struct error *err)
{
    struct gpu *gpu = stage->devices.gpu;
    const int rows = batch->rows;
    const struct graph_shape shape = {kind, rows, batch->count > 1, find_reach(stage, kind, batch),
                                      kind == GRAPH_DRAFT ? stage->drafter.head_size : SHORTLIST_WHOLE};
    stage_rows(stage, kind, batch);
    profile_count_step(stage, kind, batch, rows);
    if (!gpu) {
        queue_graph(stage, shape);
        return true;
    }
    const struct layer_range layers = expert_layers(stage, kind);
    if (layers.end && decode_is_in_lockstep(stage->offload->decodes)) {
        decode_prepare(stage->offload->decodes, layers, rows);
        queue_graph(stage, shape);
        return decode_serve(stage->offload->decodes, layers, rows, err);
    }
    struct gpu_graph *graph = find_graph(stage, shape, err);
    if (!graph)
        return false;
    if (runs_in_background(stage, kind)) {
        gpu_graph_launch(gpu, graph, QUEUE_COMMIT);
        gpu_fence_mark(gpu, stage->graphs.committed, QUEUE_COMMIT);
        return true;
    }
    if (layers.end)
        decode_prepare(stage->offload->decodes, layers, rows);
    gpu_graph_launch(gpu, graph, QUEUE_MAIN);
    return !layers.end || decode_serve(stage->offload->decodes, layers, rows, err);
}

bool stage_await(struct local_stage *stage, struct error *err)
{
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    profile_count_routing(stage);
    return stage->offload ? decode_conclude(stage->offload->decodes, err)
                          : host_experts_conclude(&stage->host_experts, err);
}

void stage_forget_graphs(struct local_stage *stage)
{
    for (int kind = 0; kind < GRAPH_KINDS; kind++)
        for (int i = 0; i < SHELF_GRAPHS; i++)
            gpu_graph_destroy(stage->devices.gpu, stage->graphs.shelves[kind].graphs[i].graph);
    memset(stage->graphs.shelves, 0, sizeof stage->graphs.shelves);
}
