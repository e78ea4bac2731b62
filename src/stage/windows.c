#include "stage/parts.h"

static void queue_trunk_window(struct local_stage *stage, struct pass *pass)
{
    stage_queue_trunk(stage, pass);
    if (!stage->model->config.span.has_head)
        return;
    forward_head(pass, pass->space->residual, stage->window.logits);
    stage_download_peaks(stage, pass);
    stage_download_logits(stage, pass->step.rows);
}

static void queue_window(struct local_stage *stage, enum window_kind kind, int rows)
{
    struct window_space *window = &stage->window;
    struct pass pass = stage_window_pass(stage, rows);
    if (stage->offload)
        pass.experts = window_runner(stage->offload->windows);
    pass.step.tentative = kind == WINDOW_VERIFY;
    pass.journal = kind == WINDOW_VERIFY || kind == WINDOW_COMMIT ? &window->journal : NULL;
    if (kind == WINDOW_DRAFT_HEAD) {
        forward_draft_head(&pass, window->draft_last, window->logits);
        stage_download_peaks(stage, &pass);
        return;
    }
    struct cursor *cursor = window->cursor;
    if (kind == WINDOW_COMMIT && stage->committed) {
        pass.space = &window->commit_workspace;
        pass.step.cursor = cursor = window->commit_cursor;
    }
    stage->device->ops->upload(stage->device, cursor, &stage->host.cursors[kind], sizeof(struct cursor));
    if (kind == WINDOW_COMMIT) {
        forward_commit(&pass);
    } else if (kind == WINDOW_FOLLOW || kind == WINDOW_DRAFT) {
        stage_upload_draft_embeddings(stage, &pass);
        forward_draft(&pass, window->draft_input, kind == WINDOW_FOLLOW);
        if (kind == WINDOW_DRAFT)
            profile_fetch_routing(stage, &pass, stage->model->config.layers);
    } else {
        queue_trunk_window(stage, &pass);
    }
}

/* All that only drafts make necessary is one part. A commit in the background must leave the timeline alone. */
static void queue_marked_window(struct local_stage *stage, enum window_kind kind, int rows)
{
    struct device *device = stage->device;
    struct timeline *timeline = device->timeline;
    const bool is_on_main = kind != WINDOW_COMMIT || !stage->committed;
    if (kind != WINDOW_TRUNK && kind != WINDOW_VERIFY) {
        if (is_on_main)
            device_mark(device, PART_DRAFT);
        device->timeline = NULL;
    }
    queue_window(stage, kind, rows);
    device->timeline = timeline;
    if (is_on_main)
        device_mark(device, PART_IDLE);
}

/* The layers whose experts a window needs. */
static struct layer_range expert_layers(const struct local_stage *stage, enum window_kind kind)
{
    const struct model_config *config = &stage->model->config;
    if (!stage->offload || !(kind == WINDOW_TRUNK || kind == WINDOW_VERIFY || kind == WINDOW_DRAFT))
        return (struct layer_range){0};
    return kind == WINDOW_DRAFT ? (struct layer_range){config->layers, config->blocks}
                                : (struct layer_range){0, config->layers};
}

bool window_start(struct local_stage *stage, enum window_kind kind, const struct cursor *cursor, int rows,
                  struct error *err)
{
    struct gpu *gpu = stage->devices.gpu;
    stage->host.cursors[kind] = *cursor;
    profile_count_step(stage, kind, cursor, rows);
    if (!gpu) {
        queue_marked_window(stage, kind, rows);
        return true;
    }
    struct gpu_graph **graph = &stage->graphs[kind][rows - 1];
    if (!*graph) {
        gpu_record_begin(gpu);
        queue_marked_window(stage, kind, rows);
        *graph = gpu_record_end(gpu, err);
        if (!*graph)
            return false;
    }
    if (kind == WINDOW_COMMIT && stage->committed) {
        gpu_graph_launch(gpu, *graph, QUEUE_COMMIT);
        gpu_fence_mark(gpu, stage->committed, QUEUE_COMMIT);
        return true;
    }
    const struct layer_range layers = expert_layers(stage, kind);
    if (layers.end)
        window_prepare(stage->offload->windows, layers, rows);
    gpu_graph_launch(gpu, *graph, QUEUE_MAIN);
    return !layers.end || window_serve(stage->offload->windows, layers, rows, err);
}

bool window_finish(struct local_stage *stage, struct error *err)
{
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    profile_count_routing(stage);
    return !stage->offload || window_conclude(stage->offload->windows, err);
}
