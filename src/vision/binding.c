/* Reads a tower's keys and finds its tensors, as llama.cpp's converter writes them. */
#include "vision/internals.h"

#include <limits.h>
#include <stdio.h>

#include "base/layout.h"
#include "model/metadata.h"

#define PROJECTOR "qwen3vl_merger"
#define USUAL_LEAST_TOKENS 64
#define LARGEST_PATCH_SIDE 32
#define LARGEST_TABLE_SIDE 1024

static bool check_kind(const struct gguf *gguf, struct error *err)
{
    struct gguf_string kind;
    if (!gguf_text(gguf_find(gguf, "clip.projector_type"), 0, &kind) &&
        !gguf_text(gguf_find(gguf, "clip.vision.projector_type"), 0, &kind))
        return error_set(err, ERROR_BAD_MODEL,
                         "%s has no key clip.projector_type; give --mmproj the model's mmproj-*.gguf", gguf_path(gguf));
    return gguf_string_equals(kind, PROJECTOR) ||
           error_set(err, ERROR_BAD_MODEL,
                     "%s is a vision tower of another model: its type is '%.*s', not '" PROJECTOR
                     "'; use the mmproj file that was published with this one",
                     gguf_path(gguf), (int)MIN(kind.length, 64), kind.data);
}

static void read_channels(struct metadata *keys, const char *key, double least, float *values)
{
    const struct gguf_value *listed = metadata_find(keys, key);
    for (size_t i = 0; i < 3; i++) {
        double value = 0.5;
        if (listed && !(gguf_real(listed, i, &value) && value >= least && value <= 1000))
            metadata_reject(keys, key, "must be three numbers from %g to 1000", least);
        values[i] = keys->failed ? 1 : (float)value;
    }
}

static void read_sizes(struct tower *tower, struct metadata *keys)
{
    tower->width = metadata_int(keys, "embedding_length", 4, MAX_TOWER_WIDTH / TOKEN_PATCHES);
    tower->inner = metadata_int(keys, "feed_forward_length", 1, MAX_TOWER_WIDTH);
    tower->layers = metadata_int(keys, "block_count", 1, MAX_TOWER_LAYERS);
    tower->heads = metadata_int(keys, "attention.head_count", 1, tower->width / 4);
    if (tower->width % (4 * tower->heads) || tower->width / tower->heads > MAX_HEAD_WIDTH)
        metadata_reject(keys, "attention.head_count", "is %d, but a head's width must be a multiple of 4 up to %d",
                        tower->heads, MAX_HEAD_WIDTH);
    tower->patch_side = metadata_int(keys, "patch_size", 1, LARGEST_PATCH_SIDE);
    tower->table_side =
        metadata_int(keys, "image_size", tower->patch_side, LARGEST_TABLE_SIDE * tower->patch_side) / tower->patch_side;
    metadata_int_or(keys, "spatial_merge_size", TOKEN_SIDE, TOKEN_SIDE, TOKEN_SIDE);
    tower->epsilon = metadata_real_or(keys, "attention.layer_norm_epsilon", 1e-6F);
    read_channels(keys, "image_mean", -1000, tower->mean);
    read_channels(keys, "image_std", 0.001, tower->deviation);
}

static void read_geometry(struct tower *tower, struct metadata *keys, int32_t pad)
{
    const int side = TOKEN_SIDE * tower->patch_side, area = side * side, largest = MOST_PICTURE_TOKENS * area;
    const int most = metadata_int_or(keys, "image_max_pixels", area, INT_MAX, largest);
    const int least = metadata_int_or(keys, "image_min_pixels", 0, INT_MAX, USUAL_LEAST_TOKENS * area);
    const size_t max_pixels = (size_t)MIN(most, largest);
    tower->geometry = (struct tower_geometry){side, MIN((size_t)MAX(least, area), max_pixels), max_pixels, pad};
}

/* Qwen3-VL's tower is of the same type, but also feeds some of its layers' outputs to the language model. */
static void reject_other_forms(struct metadata *keys)
{
    int64_t flag;
    for (size_t i = 0; gguf_integer(metadata_find(keys, "is_deepstack_layers"), i, &flag); i++)
        if (flag)
            metadata_reject(keys, "is_deepstack_layers", "names layer %zu, as in Qwen3-VL, which Strata does not run",
                            i);
    struct metadata global = {keys->gguf, "clip", keys->err, .failed = keys->failed};
    if (gguf_integer(metadata_find(&global, "use_silu"), 0, &flag) && flag)
        metadata_reject(&global, "use_silu", "is set, but Strata's tower applies GELU");
    keys->failed = global.failed;
}

/* The first fault is kept, and later calls do nothing. */
struct binding {
    struct tower *tower;
    int layer; /* -1 outside the layers */
    struct error *err;
    bool failed;
};

static const struct gguf_tensor *find_tensor(struct binding *binding, const char *stem, const char *ending,
                                             const int64_t shape[GGUF_MAX_RANK])
{
    if (binding->failed)
        return NULL;
    char name[64];
    if (binding->layer < 0)
        snprintf(name, sizeof name, "%s.%s", stem, ending);
    else
        snprintf(name, sizeof name, "v.blk.%d.%s.%s", binding->layer, stem, ending);
    const struct gguf_tensor *tensor = gguf_find_tensor(binding->tower->gguf, name);
    const char *fault = !tensor                                                       ? "is missing"
                        : memcmp(tensor->shape, shape, sizeof tensor->shape) != 0     ? "does not fit the file's keys"
                        : !quant_is_float(tensor->type) && tensor->type != QUANT_Q8_0 ? "is not F32, F16, BF16 or Q8_0"
                                                                                      : NULL;
    if (!fault)
        return tensor;
    binding->failed = true;
    error_record(binding->err, ERROR_BAD_MODEL, "%s: the vision tower's tensor %s %s; use another mmproj file",
                 gguf_path(binding->tower->gguf), name, fault);
    return NULL;
}

static size_t reserve_values(struct tower *tower, size_t count)
{
    const size_t first = tower->vector_values;
    tower->vector_values += ROUND_UP(count, LAYOUT_ALIGNMENT / sizeof(float));
    return first;
}

static size_t bind_vectors(struct binding *binding, const char *stem, const char *ending, int width, int count)
{
    struct tower *tower = binding->tower;
    const struct gguf_tensor *tensor = find_tensor(binding, stem, ending, (int64_t[]){width, count, 1, 1});
    const size_t values = (size_t)width * (size_t)count, first = reserve_values(tower, values);
    tower->vectors[tower->vector_count++] = (struct tower_vector){tensor, first, values};
    return first;
}

static struct tower_norm bind_norm(struct binding *binding, const char *stem)
{
    const size_t weights = bind_vectors(binding, stem, "weight", binding->tower->width, 1);
    return (struct tower_norm){weights, bind_vectors(binding, stem, "bias", binding->tower->width, 1)};
}

static struct tower_linear note_matrix(struct tower *tower, const struct gguf_tensor *tensor, int rows, int cols)
{
    tower->most_matrix_bytes = MAX(tower->most_matrix_bytes, tensor ? tensor->bytes : 0);
    tower->most_matrix_values = MAX(tower->most_matrix_values, (size_t)rows * (size_t)cols);
    return (struct tower_linear){tensor, rows, .cols = cols};
}

static struct tower_linear bind_linear(struct binding *binding, const char *stem, int rows, int cols)
{
    const struct gguf_tensor *tensor = find_tensor(binding, stem, "weight", (int64_t[]){cols, rows, 1, 1});
    struct tower_linear linear = note_matrix(binding->tower, tensor, rows, cols);
    linear.bias = bind_vectors(binding, stem, "bias", rows, 1);
    return linear;
}

static void bind_patches(struct binding *binding)
{
    struct tower *tower = binding->tower;
    const int side = tower->patch_side;
    for (int frame = 0; frame < PATCH_FRAMES; frame++) {
        const struct gguf_tensor *tensor = find_tensor(binding, "v.patch_embd", frame ? "weight.1" : "weight",
                                                       (int64_t[]){side, side, 3, tower->width});
        tower->patches[frame] = note_matrix(tower, tensor, tower->width, 3 * side * side);
    }
    tower->patches[0].bias = bind_vectors(binding, "v.patch_embd", "bias", tower->width, 1);
    tower->table =
        bind_vectors(binding, "v.position_embd", "weight", tower->width, tower->table_side * tower->table_side);
    tower->frequencies = reserve_values(tower, (size_t)(tower->width / tower->heads / 4));
}

static void bind_layer(struct binding *binding, struct tower_layer *layer)
{
    const int width = binding->tower->width, inner = binding->tower->inner;
    layer->attention_norm = bind_norm(binding, "ln1");
    layer->qkv = bind_linear(binding, "attn_qkv", 3 * width, width);
    layer->attention_out = bind_linear(binding, "attn_out", width, width);
    layer->ffn_norm = bind_norm(binding, "ln2");
    layer->up = bind_linear(binding, "ffn_up", inner, width);
    layer->down = bind_linear(binding, "ffn_down", width, inner);
}

/* A tensor that the tower has and Strata does not apply would make its rows wrong. */
static bool check_leftovers(const struct tower *tower, struct error *err)
{
    const int bound = tower->vector_count + PATCH_FRAMES + 4 * tower->layers + 2;
    int present = 0;
    for (size_t i = 0; i < gguf_tensor_count(tower->gguf); i++) {
        const char *name = gguf_tensor_at(tower->gguf, i)->name;
        present += strncmp(name, "v.", 2) == 0 || strncmp(name, "mm.", 3) == 0;
    }
    return present == bound ||
           error_set(err, ERROR_BAD_MODEL,
                     "%s: the vision tower has %d tensors, but its keys call for %d; use another mmproj file",
                     gguf_path(tower->gguf), present, bound);
}

static bool bind_tensors(struct tower *tower, int model_width, struct error *err)
{
    struct binding binding = {tower, .layer = -1, .err = err};
    bind_patches(&binding);
    for (binding.layer = 0; binding.layer < tower->layers; binding.layer++)
        bind_layer(&binding, &tower->layer[binding.layer]);
    binding.layer = -1;
    const int merged = TOKEN_PATCHES * tower->width;
    tower->merger_norm = bind_norm(&binding, "v.post_ln");
    tower->merger_up = bind_linear(&binding, "mm.0", merged, merged);
    tower->merger_down = bind_linear(&binding, "mm.2", model_width, merged);
    return !binding.failed && check_leftovers(tower, err);
}

bool tower_bind(struct tower *tower, const struct model *model, struct error *err)
{
    if (!check_kind(tower->gguf, err))
        return false;
    struct metadata keys = {tower->gguf, "clip.vision", .err = err};
    const int output = metadata_int(&keys, "projection_dim", 1, INT_MAX);
    if (!keys.failed && output != model->config.width)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s is a vision tower of another model: its rows have %d values, and those of %s have %d; "
                         "use the mmproj file that was published with this one",
                         gguf_path(tower->gguf), output, gguf_path(model->gguf), model->config.width);
    reject_other_forms(&keys);
    read_sizes(tower, &keys);
    read_geometry(tower, &keys, model->config.pictures.pad);
    return !keys.failed && bind_tensors(tower, output, err);
}
