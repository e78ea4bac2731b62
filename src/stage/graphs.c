#include "stage/parts.h"

static void queue_trunk_decode(struct local_stage *stage, struct pass *pass)
{
    stage_queue_trunk(stage, pass);
    if (!stage->model->config.span.has_head)
        return;
    forward_head(pass, pass->space->residual, stage->decode.logits);
    stage_download_maxima(stage, pass);
    stage_download_logits(stage, pass->step.rows);
}

static void queue_decode(struct local_stage *stage, enum graph_kind kind, int rows)
{
    struct decode_space *decode = &stage->decode;
    struct pass pass = stage_decode_pass(stage, rows);
    if (stage->offload)
        pass.experts = decode_runner(stage->offload->decodes);
    pass.step.tentative = kind == GRAPH_VERIFY;
    pass.journal = kind == GRAPH_VERIFY || kind == GRAPH_COMMIT ? &decode->journal : NULL;
    if (kind == GRAPH_DRAFT_HEAD) {
        forward_draft_head(&pass, decode->draft_last, decode->logits);
        stage_download_maxima(stage, &pass);
        return;
    }
    struct cursor *cursor = decode->cursor;
    if (kind == GRAPH_COMMIT && stage->committed) {
        pass.space = &decode->commit_workspace;
        cursor = decode->commit_cursor;
        pass.step.segments = cursor->segments;
    }
    stage->device->ops->upload(stage->device, cursor, &stage->host.cursors[kind], sizeof(struct cursor));
    if (kind == GRAPH_COMMIT) {
        forward_commit(&pass);
    } else if (kind == GRAPH_FOLLOW || kind == GRAPH_DRAFT) {
        stage_upload_draft_embeddings(stage, &pass);
        forward_draft(&pass, decode->draft_input, kind == GRAPH_FOLLOW);
        if (kind == GRAPH_DRAFT)
            profile_fetch_routing(stage, &pass, stage->model->config.layers);
    } else {
        queue_trunk_decode(stage, &pass);
    }
}

/* All that only drafts make necessary is one part. A commit in the background must leave the timeline alone. */
static void queue_marked_decode(struct local_stage *stage, enum graph_kind kind, int rows)
{
    struct device *device = stage->device;
    struct timeline *timeline = device->timeline;
    const bool is_on_main = kind != GRAPH_COMMIT || !stage->committed;
    if (kind != GRAPH_DECODE && kind != GRAPH_VERIFY) {
        if (is_on_main)
            device_mark(device, PART_DRAFT);
        device->timeline = NULL;
    }
    queue_decode(stage, kind, rows);
    device->timeline = timeline;
    if (is_on_main)
        device_mark(device, PART_IDLE);
}

/* The layers whose experts a decode step needs. */
static struct layer_range expert_layers(const struct local_stage *stage, enum graph_kind kind)
{
    const struct model_config *config = &stage->model->config;
    if (!stage->offload || !(kind == GRAPH_DECODE || kind == GRAPH_VERIFY || kind == GRAPH_DRAFT))
        return (struct layer_range){0};
    return kind == GRAPH_DRAFT ? (struct layer_range){config->layers, config->blocks}
                               : (struct layer_range){0, config->layers};
}

bool stage_launch(struct local_stage *stage, enum graph_kind kind, const struct cursor *cursor, int rows,
                  struct error *err)
{
    struct gpu *gpu = stage->devices.gpu;
    stage->host.cursors[kind] = *cursor;
    profile_count_step(stage, kind, cursor, rows);
    if (!gpu) {
        queue_marked_decode(stage, kind, rows);
        return true;
    }
    struct gpu_graph **graph = &stage->graphs[kind][rows - 1];
    if (!*graph) {
        gpu_record_begin(gpu);
        queue_marked_decode(stage, kind, rows);
        *graph = gpu_record_end(gpu, err);
        if (!*graph)
            return false;
    }
    if (kind == GRAPH_COMMIT && stage->committed) {
        gpu_graph_launch(gpu, *graph, QUEUE_COMMIT);
        gpu_fence_mark(gpu, stage->committed, QUEUE_COMMIT);
        return true;
    }
    const struct layer_range layers = expert_layers(stage, kind);
    if (layers.end)
        decode_prepare(stage->offload->decodes, layers, rows);
    gpu_graph_launch(gpu, *graph, QUEUE_MAIN);
    return !layers.end || decode_serve(stage->offload->decodes, layers, rows, err);
}

bool stage_await(struct local_stage *stage, struct error *err)
{
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    profile_count_routing(stage);
    return !stage->offload || decode_conclude(stage->offload->decodes, err);
}
