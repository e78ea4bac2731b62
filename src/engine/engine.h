/* A loaded model and the one sequence that it holds. One thread at a time calls it. */
#pragma once

#include "base/buffer.h"
#include "base/options.h"
#include "experts/counts.h"
#include "format/tokenizer.h"

/* The context that `auto` gives where the model and the memory allow it. */
#define PREFERRED_CONTEXT 32768

/* It keeps row counts times widths within the kernels' grids and indices. */
#define LARGEST_CHUNK 16384

struct engine;

/* Appends where every byte would go, as a table for people. Loads no weights. */
bool engine_describe_plan(const struct options *options, struct buffer *text, struct error *err);

struct engine *engine_open(const struct options *options, struct error *err);
void engine_close(struct engine *engine);

struct engine_info {
    const struct gguf *gguf;
    const char *device; /* for people */
    int vocabulary;
    int context;
    int chunk; /* the most tokens in one step */
    int width, sublayers;
    bool has_expert_cache;
};
const struct engine_info *engine_info(const struct engine *engine);

/* Fails for a model whose tokenizer is missing or unsupported; such a model still runs on token ids. */
const struct tokenizer *engine_tokenizer(const struct engine *engine, struct error *err);

/* The tokens that the sequence holds. */
const struct token_list *engine_tokens(const struct engine *engine);

/* Keeps at most the first `count` tokens, and returns how many were kept. Recurrent state cannot be rewound, so a
 * model that has it keeps all or none. */
size_t engine_truncate(struct engine *engine, size_t count);

/* Appends 1 to `chunk` tokens in one step. If the array goes on with `upcoming` tokens for later steps, their rows of
 * the n-gram table are read from disk meanwhile. An id outside the vocabulary or a full context is ERROR_USAGE and
 * changes nothing. */
bool engine_step(struct engine *engine, const int32_t *tokens, int count, size_t upcoming, struct error *err);

/* The `vocabulary` logits after token `row` of the last step, valid until the next call on the engine. Rows are
 * cheapest in rising order. */
const float *engine_logits(struct engine *engine, int row, struct error *err);

/* For checking one device against another: later steps report each sublayer's output, [rows][width]. NULL ends it. */
typedef void sublayer_fn(void *context, int sublayer, const float *output, int rows);
void engine_watch_sublayers(struct engine *engine, sublayer_fn *watcher, void *context);

/* For comparing values of --prefill-cpu-share. It has no effect on an engine that was opened with the share off. */
void engine_set_cpu_share(struct engine *engine, double share);

/* Since the engine was opened; all zero without an expert cache. */
struct expert_counts engine_expert_counts(const struct engine *engine);
