#include "model/model.h"

#include <stdlib.h>

#include "base/layout.h"
#include "model/companion.h"
#include "model/sidecar.h"
#include "model/tensor_names.h"

bool model_lacks_ngram_table(const struct gguf *gguf)
{
    if (gguf_find_tensor(gguf, NGRAM_TABLE))
        return false;
    for (int layer = 0; layer < MAX_LAYERS; layer++)
        if (layer_has_tensor(gguf, layer, "ple_key"))
            return true;
    return false;
}

/* A model that was converted without its n-gram table gets it from a file beside it. */
static bool add_ngram_table(struct model *model, const char *path, struct error *err)
{
    if (!model_lacks_ngram_table(model->gguf))
        return true;
    char *table = sidecar_find(gguf_path(model->gguf), FILE_NGRAM_TABLE);
    if (!table)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s lacks its n-gram table, tensor " NGRAM_TABLE ", as after a conversion with --no-ple; put "
                         "the file that --ple-only writes beside it as %s, or use a GGUF that includes the table",
                         gguf_path(model->gguf), sidecar_table_name(gguf_path(model->gguf)).text);
    gguf_close(model->gguf);
    model->gguf = gguf_open_with(path, table, err);
    free(table);
    return model->gguf != NULL;
}

/* Takes the draft layer of that side-car, or of the model's own file, into the configuration if it can be bound. */
static bool add_draft_layer(struct model *model, const char *sidecar, struct error *err)
{
    model->sidecar = sidecar ? gguf_open(sidecar, err) : NULL;
    if (sidecar && !model->sidecar)
        return false;
    const struct gguf *source = sidecar ? model->sidecar : model->gguf;
    struct model_config config = model->config;
    if (config_add_draft_layer(&config, source, err) && weights_check_draft(model->gguf, source, &config, err)) {
        model->config = config;
        return true;
    }
    gguf_close(model->sidecar);
    model->sidecar = NULL;
    return false;
}

static bool find_draft_layer(struct model *model, const char *mtp, struct error *err)
{
    if (strcmp(mtp, "auto") != 0)
        return strcmp(mtp, "off") == 0 || add_draft_layer(model, mtp, err);
    const bool is_own = layer_has_tensor(model->gguf, model->config.layers, DRAFT_JOIN);
    const bool may_have = model->config.architecture->delta_gate != GATE_NONE;
    char *sidecar = may_have && !is_own ? sidecar_find(gguf_path(model->gguf), FILE_DRAFT_SIDECAR) : NULL;
    struct error why;
    if ((is_own || sidecar) && !add_draft_layer(model, sidecar, &why))
        log_warning("going on without a draft layer: %s", why.message);
    free(sidecar);
    return true;
}

static bool bind_weights(struct model *model, struct error *err)
{
    return weights_bind(&model->weights, model->gguf, model->sidecar ? model->sidecar : model->gguf, &model->config,
                        !model->borrows_files, err);
}

struct model *model_open(const char *path, const char *mtp, struct error *err)
{
    struct model *model = calloc(1, sizeof *model);
    if (!model) {
        (void)error_no_memory(err, "the model");
        return NULL;
    }
    model->gguf = gguf_open(path, err);
    if (model->gguf && companion_check_is_model(model->gguf, err) && config_read(&model->config, model->gguf, err) &&
        (model->config.ngram.layer < 0 || add_ngram_table(model, path, err)) && find_draft_layer(model, mtp, err) &&
        bind_weights(model, err))
        return model;
    model_close(model);
    return NULL;
}

struct model *model_slice(const struct model *whole, struct layer_span span, struct error *err)
{
    struct model *slice = malloc(sizeof *slice);
    if (!slice) {
        (void)error_no_memory(err, "the model");
        return NULL;
    }
    *slice = (struct model){whole->gguf, whole->sidecar, whole->config, .borrows_files = true};
    config_narrow(&slice->config, span);
    if (bind_weights(slice, err))
        return slice;
    model_close(slice);
    return NULL;
}

void model_close(struct model *model)
{
    if (!model)
        return;
    weights_free(&model->weights);
    if (!model->borrows_files) {
        gguf_close(model->gguf);
        gguf_close(model->sidecar);
    }
    free(model);
}

size_t model_matrix_bytes(const struct model *model)
{
    struct layout layout = {.used = LAYOUT_ALIGNMENT}; /* kernels may read that far past the last matrix */
    for (size_t i = 0; i < model->weights.placement_count; i++)
        if (model->weights.placements[i].matrix)
            layout_take(&layout, model->weights.placements[i].source.bytes, 1);
    return layout.used;
}

size_t model_vector_bytes(const struct model *model)
{
    struct layout layout = {0};
    layout_floats(&layout, 1, MAX_HEAD_WIDTH / 2);
    for (size_t i = 0; i < model->weights.placement_count; i++)
        layout_floats(&layout, 1, model->weights.placements[i].values);
    return layout.used;
}

/* In f32 and in this order, because a position multiplies any difference from the reference implementation. */
static void compute_rope_frequencies(const struct model *model, float *frequencies)
{
    const struct attention_config *attention = &model->config.attention;
    const struct gguf_tensor *stored = model->weights.rope_divisors;
    float divisors[MAX_HEAD_WIDTH / 2];
    if (stored)
        quant_dequantize(stored->type, stored->data, attention->rope_pairs, divisors);
    for (int pair = 0; pair < attention->rope_pairs; pair++) {
        const float wavelength = powf(attention->rope_base, (float)pair / (float)attention->rope_pairs);
        frequencies[pair] = 1 / wavelength / attention->rope_stretch / (stored ? divisors[pair] : 1);
    }
}

bool model_load_vectors(struct model *model, struct device *device, void *memory, struct error *err)
{
    const size_t bytes = model_vector_bytes(model);
    struct layout host = {.base = calloc(1, bytes)}, target = {.base = memory};
    if (!host.base)
        return error_no_memory(err, "the model's norms");
    compute_rope_frequencies(model, layout_floats(&host, 1, MAX_HEAD_WIDTH / 2));
    model->weights.rope_frequencies = layout_floats(&target, 1, MAX_HEAD_WIDTH / 2);
    for (size_t i = 0; i < model->weights.placement_count; i++) {
        const struct placement *placement = &model->weights.placements[i];
        if (!placement->vector)
            continue;
        quant_dequantize(placement->type, placement->source.data, placement->values,
                         layout_floats(&host, 1, placement->values));
        *placement->vector = layout_floats(&target, 1, placement->values);
    }
    device->ops->upload(device, memory, host.base, bytes);
    const bool loaded = device->ops->wait(device, err);
    free(host.base);
    return loaded;
}

bool model_load_matrices(struct model *model, struct gpu *gpu, struct pool *pool, void *memory, struct error *err)
{
    struct loader *loader = loader_open(pool, gpu, "loading dense weights", model_matrix_bytes(model), err);
    if (!loader)
        return false;
    struct layout layout = {.base = memory};
    for (size_t i = 0; i < model->weights.placement_count; i++) {
        const struct placement *placement = &model->weights.placements[i];
        if (!placement->matrix)
            continue;
        uint8_t *destination = layout_take(&layout, placement->source.bytes, 1);
        loader_add(loader, destination, placement->source);
        *placement->matrix = destination;
    }
    return loader_close(loader, err);
}

void model_map_matrices(struct model *model)
{
    for (size_t i = 0; i < model->weights.placement_count; i++) {
        const struct placement *placement = &model->weights.placements[i];
        if (placement->matrix)
            *placement->matrix = placement->source.data;
    }
}
