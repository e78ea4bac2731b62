/* The arguments of the operations that a forward pass is made of. CUDA kernels take these structs as they are.
 *
 * Pointers are in the device's memory. Arrays are f32, row after row, unless said otherwise; a shape in a comment is
 * that of one row. Any positive size works; multiples of 32 are fast. rms(x) is x / sqrt(mean(x^2) + epsilon). */
#pragma once

#include "device/arithmetic.h"

#define MAX_HEAD_WIDTH 256      /* of the indexer's, the delta net's and gated heads */
#define MAX_ATTENTION_WIDTH 512 /* of attention's other heads */
#define MAX_STREAMS 16
#define MAX_USED_EXPERTS 32

/* Consecutive rows of a step that belong to one sequence. */
struct segment {
    int32_t sequence;
    int32_t position; /* of its first row */
    int32_t first_row, rows;
};

#define PAGE_TOKENS 128

/* In the quantised formats each 32 values of a head, or its last few, share an f16 scale: their value of the largest
 * magnitude (the negative one of two) divided by the lowest code, whatever its sign, so that no code goes unused.
 * A code is rintf(value * (1 / scale)), held to -127..127 or -8..7. */
enum kv_format { KV_F16, KV_Q8_0, KV_Q4_0, KV_F32 };

/* Quantised values saturate here, so that every code times its scale is within the range of f16. */
#define KV_LARGEST_QUANTIZED (127 * 512.0F)

/* Caches that are placed together. Sparse attention reads so little of its keys and values that they can lie in RAM. */
enum page_group { PAGES_INDEXER, PAGES_FULL, PAGES_SPARSE, PAGE_GROUPS };

/* What sequences append to lies in pages. A group's part of a page has PAGE_TOKENS positions of each of its caches, and
 * an address of its own. A cache is named by its offset there; both are multiples of 256. Only the pages up to a step's
 * last position exist, and what lies in them beyond that position may be anything, NaN included. */
struct pages {
    uint8_t *const *tables[PAGE_GROUPS]; /* [sequence][table_width] */
    int table_width;
    enum kv_format format; /* KV_F32 in exact steps, and only there */

    /* A GPU reads a page in page-locked RAM where it lies, unless it is given this. */
    const struct block_cache *block_cache;
    uint8_t **staged;     /* the cache's scratch: table_width in all, and zero before a sequence's chunks */
    uint64_t *key_places; /* likewise, for each selected position of a decode step's rows */
};

ANY_DEVICE uint8_t *page_of(const struct pages *pages, enum page_group group, int sequence, int position)
{
    return pages->tables[group][sequence * pages->table_width + position / PAGE_TOKENS];
}

/* Of the keys or the values in one page, which a device arranges as it likes. */
ANY_DEVICE size_t kv_page_bytes(enum kv_format format, int heads, int head_width)
{
    const int groups = (head_width + GROUP_VALUES - 1) / GROUP_VALUES;
    const int quantized = groups * ((format == KV_Q8_0 ? GROUP_VALUES : GROUP_VALUES / 2) + 2);
    return (size_t)PAGE_TOKENS * heads *
           (format == KV_F32   ? 4 * head_width
            : format == KV_F16 ? 2 * head_width
                               : quantized);
}

/* Where rope sees a token. Text has one number on all axes, which is its index until a picture has come. */
struct rope_position {
    int32_t time, row, column;
};

struct row_positions {
    struct rope_position own;
    struct rope_position block; /* of the first token in its block of the indexer */
};

ANY_DEVICE struct rope_position text_position(int32_t number)
{
    const struct rope_position position = {number, number, number};
    return position;
}

/* A decode step has up to MAX_DECODE_ROWS rows, of one sequence or several. It is recorded and replayed, so a GPU must
 * shape its launches by struct step alone. A prefill step is a chunk of a prompt: one segment, of any length. */
enum step_kind { STEP_DECODE, STEP_PREFILL };

/* The rows that run together. */
struct step {
    enum step_kind kind;
    int rows;
    struct segment chunk; /* of a prefill step; its first_row is 0 */

    /* Of a decode step: all that changes between its replays. They are of different sequences and in the order of their
     * rows, and those that the step lacks are zero. They cover all the rows, except in a step that only updates
     * recurrent state, where they may leave gaps. */
    const struct segment *segments;
    int most_segments;

    /* Where each segment's sequence has its recurrent state. Operations name their piece of it by an offset in bytes,
     * a multiple of 256. */
    uint8_t *chunk_state;
    uint8_t *const *states;

    const struct row_positions *positions; /* of each row; NULL in a model that reads only text */

    bool exact;     /* f32 activations in every product */
    bool tentative; /* only a decode step: recurrent state is read, but left as it was */

    struct pages pages;
};

/* These read `segments`, so only code on the step's device may call them for a decode step. */
ANY_DEVICE struct segment step_segment(const struct step *step, int index)
{
    return step->kind == STEP_PREFILL ? step->chunk : step->segments[index];
}

ANY_DEVICE float *step_state(const struct step *step, int index, size_t offset)
{
    return (float *)((step->kind == STEP_PREFILL ? step->chunk_state : step->states[index]) + offset);
}

ANY_DEVICE int step_segment_count(const struct step *step)
{
    int count = step->kind == STEP_PREFILL ? 1 : step->most_segments;
    while (count > 1 && !step->segments[count - 1].rows)
        count--;
    return count;
}

struct row_place {
    int sequence, position;
    int segment; /* of the step */
};

ANY_DEVICE struct row_place place_of_row(const struct step *step, int row)
{
    int index = step_segment_count(step) - 1;
    while (index > 0 && step->segments[index].first_row > row)
        index--;
    const struct segment segment = step_segment(step, index);
    const struct row_place place = {segment.sequence, segment.position + row - segment.first_row, index};
    return place;
}

ANY_DEVICE struct rope_position position_of_row(const struct step *step, int row, struct row_place place)
{
    return step->positions ? step->positions[row].own : text_position(place.position);
}

/* Of the first token in an indexer's block that ends within this segment. */
ANY_DEVICE struct rope_position position_of_block(const struct step *step, struct segment segment, int block,
                                                  int tokens)
{
    const int last_row = segment.first_row + (block + 1) * tokens - 1 - segment.position;
    return step->positions ? step->positions[last_row].block : text_position(block * tokens);
}

/* A layer with a sliding window attends to the last `tokens` positions, the row's own among them. It has no part in the
 * sequence's pages, but a ring of its own, in which page p is number (p - first_page) % pages. */
struct window {
    int tokens; /* 0 for no window */
    int pages, first_page;
    size_t page_bytes;
    size_t state;     /* where a sequence has the ring */
    uint8_t *scratch; /* or a longer one, for a chunk that would overwrite what its first rows need */
};

/* The page with a position's keys and values. */
ANY_DEVICE uint8_t *kv_page_of(const struct step *step, enum page_group group, const struct window *window,
                               struct row_place place)
{
    if (!window->tokens)
        return page_of(&step->pages, group, place.sequence, place.position);
    uint8_t *ring = window->scratch ? window->scratch : (uint8_t *)step_state(step, place.segment, window->state);
    return ring + (unsigned)(place.position / PAGE_TOKENS - window->first_page) % window->pages * window->page_bytes;
}

/* The first position that a row attends to. */
ANY_DEVICE int window_start(const struct window *window, int position)
{
    return window->tokens && position >= window->tokens ? position + 1 - window->tokens : 0;
}

/* Rows that feed a product. An operation that produces them writes both forms. */
struct activations {
    float *values;         /* [width] */
    struct q8_span *spans; /* [span_count(width)]; NULL if no quantised product reads them, as in an exact step */
    int width;
};

struct matrix {
    const uint8_t *data; /* on a GPU: 256-byte aligned, and read up to the next multiple of 16 bytes */
    enum quant_type type;
    int rows, cols;
    int row_bytes;
};

#define MAX_PRODUCTS 6

/* output = weights * input + bias */
struct product {
    struct matrix weights;
    const float *bias; /* or NULL */
    float *output;     /* [weights.rows] */
};

#define LOGIT_BLOCK 256

/* Products of any types with one input. A decode step may have more than MAX_DECODE_ROWS rows here. */
struct multiply_op {
    struct activations input;
    int count;
    struct product products[MAX_PRODUCTS];

    /* Or NULL. The only product's weights are blocks of LOGIT_BLOCK rows from a larger matrix, which begin at these of
     * its rows. Like the weights, the list may be read before earlier operations have ended, unless they are copies. */
    const int32_t *block_starts;
};

/* Where a row of an operation's weights lies in their data. */
ANY_DEVICE int stored_row(const struct multiply_op *op, int row)
{
    return op->block_starts ? op->block_starts[row / LOGIT_BLOCK] + row % LOGIT_BLOCK : row;
}

/* Adds a sublayer's output to the residual streams, then normalises each stream for the next:
 *     residual[s] = (restart ? 0 : residual[s]) + factor[s] * branch
 *     factor[s] = inject ? 2 * sigmoid(inject[s] / streams) : scale
 *     output[s] = rms(residual[s]) . norm[s] */
struct residual_op {
    float *residual;     /* [streams][width] */
    const float *branch; /* [width]; NULL to add nothing */
    const float *inject; /* [streams], or NULL */
    float scale;
    bool restart;
    const float *norm;         /* [streams][width], the same for all rows; NULL for no output */
    struct activations output; /* streams * width wide */
    int streams, width;
    float epsilon;
};

/* output = glu(scale * gate, up) */
struct activate_op {
    const float *gate;
    const float *up; /* NULL for ones */
    float scale;     /* only GLU_SILU takes NULL there, or other than 1 here */
    struct activations output;
    struct product product; /* if it has rows, it is applied to the output, which a device then need not store */
    struct glu glu;
};

/* output = the mean over streams of sigmoid(gates[s]) . normed[s] */
struct mix_op {
    const float *gates, *normed; /* [streams][output.width] */
    int streams;
    struct activations output;
};

/* Normalises a sublayer's output before it is added. Two that ran side by side are normalised apart first:
 *     branch = rms(beside ? rms(branch) . branch_norm + rms(beside) . beside_norm : branch) . norm
 * With a scale, both the result and the residual are then multiplied by it. */
struct post_norm_op {
    float *branch, *residual;                      /* [width] */
    const float *beside;                           /* [width], or NULL */
    const float *norm, *branch_norm, *beside_norm; /* width in all */
    const float *scale;                            /* one in all, or NULL */
    int width;
    float epsilon;
};

/* Some residual streams, and what chooses among them. Their mix is the sum of p[s] * rms(residual[s]), where p is the
 * softmax over the streams of dot(query, rms(residual[s])) / sqrt(width). */
struct stream_choice {
    uint32_t streams;   /* a bit for each */
    const float *query; /* width in all; without one, the mix is stream 0 as it is */
};

#define MAX_READINGS 3

/* Makes several inputs from the residual. For each, with x the mix of `own` and m that of `message`:
 *     output = message.query ? rms(x) followed by rms(m) : scale * rms(x) . norm */
struct read_streams_op {
    const float *residual; /* [streams][width] */
    int streams, width;
    float epsilon;
    int count;
    struct reading {
        struct stream_choice own, message; /* with no stream in common */
        float *mixes;                      /* [2][width]: x and m, for those that have a query */
        const float *norm;                 /* width in all */
        float scale;
        struct activations output;
    } readings[MAX_READINGS];
};

/* For each reading that has a message: output = rms((1 - tanh(forget)) . x + tanh(gain) . m) . norm */
struct blend_op {
    int width;
    float epsilon;
    int count;
    struct blend {
        const float *mixes;         /* [2][width] */
        const float *forget, *gain; /* [width] */
        const float *norm;          /* width in all */
        struct activations output;
    } blends[MAX_READINGS];
};

/* A hyper-connection: the update, and then a sublayer's input and injection weights from its normalised streams.
 *     inject = inject weights * normed;   gates = up * silu(down * normed / streams);   output = the mix of the two
 * `normed` is update.output. That, `low` and the outputs of `down` and `up` are scratch. */
struct hyper_op {
    struct residual_op update;
    struct product down, up;
    struct product inject; /* may have no rows; its output may be update.inject */
    struct activations low, output;
};

/* The n-gram embedding's gate. For each stream:
 *     d = dot(rms(keys[s]) . key_norm[s], rms(residual[s]) . query_norm[s]) / sqrt(width)
 *     u = sigmoid(sign(d) * sqrt(max(|d|, 1e-6))) * value;   residual[s] += u;   output[s] = rms(u) . output_norm[s] */
struct ngram_gate_op {
    float *residual;                                  /* [streams][width] */
    const float *keys;                                /* [streams][width] */
    const float *value;                               /* [width] */
    const float *key_norm, *query_norm, *output_norm; /* [streams][width], the same for all rows */
    float *output;                                    /* [streams][width] */
    int streams, width;
    float epsilon;
};

/* The input of a draft layer, as a row for each stream: rms(embedding) . embedding_norm, followed by
 * rms(hidden[s]) . hidden_norm[s]. */
struct join_op {
    const float *embedding;      /* [width] */
    const float *hidden;         /* [streams][width] */
    const float *embedding_norm; /* width in all */
    const float *hidden_norm;    /* streams * width in all */
    struct activations output;   /* step.rows * streams rows, each 2 * width wide */
    int streams, width;
    float epsilon;
};

/* A causal convolution of each channel, over the history followed by a segment's rows; the history then moves on.
 *     output[c] (+)= silu(sum over k of kernel[c][k] * input[row - (taps - 1 - k) * dilation][c]) */
struct convolve_op {
    const float *input;  /* [channels] */
    const float *kernel; /* channels * taps in all */
    size_t history;      /* state: the (taps - 1) * dilation rows before the step, oldest first */
    float *output;       /* [channels]; not the input */
    bool accumulate;
    int channels, taps, dilation;
};

#define MAX_TAPS 16
#define MAX_SHORT_CONVOLUTIONS 4

/* Causal convolutions without an activation, whose histories then move on. With b = taps - 1 - k:
 *     output[c] (+)= scale * (input[c] + the sum over k of (kernel[c][k] + row_taps[head of c][b]) * input[row - b][c])
 */
struct short_convolve_op {
    int taps, count;
    struct short_convolution {
        const float *input;    /* [channels] */
        const float *kernel;   /* channels * taps in all */
        const float *row_taps; /* [heads][taps]; NULL for zeros */
        size_t history;        /* state: the taps - 1 rows before the step, oldest first */
        float *output;         /* [output_stride], and not the input; NULL to move only the history */
        int channels, heads, output_stride;
        float scale;
        bool accumulate;
    } convolutions[MAX_SHORT_CONVOLUTIONS];
};

/* A GPU takes a chunk through the delta rule in tiles of rows, with operands in f16, if the heads have these widths. So
 * its bits are those of an uncut prompt only if the chunk begins at a multiple of DELTA_TILE_ROWS. */
#define DELTA_TILE_ROWS 16
#define DELTA_TILE_WIDTH 128  /* of keys */
#define DELTA_TILE_COLUMNS 64 /* of values, in one block */

ANY_DEVICE bool delta_has_tiles(int key_width, int value_width)
{
    return key_width == DELTA_TILE_WIDTH && value_width % DELTA_TILE_COLUMNS == 0;
}

/* The gated delta rule. Value head j takes q and k from head j % key_heads, and for each row in order:
 *     k /= sqrt(sum(k^2) + 1e-6);   q /= sqrt(sum(q^2) + 1e-6) * sqrt(key_width)
 *     S *= exp(decay[j] * softplus(alpha[j] + alpha_bias[j]))
 *     S += k (sigmoid(beta[j]) * (v - S^T k))^T;   output = S^T q */
struct delta_op {
    const float *mixed;              /* q [key_heads][key_width], k likewise, v [value_heads][value_width] */
    const float *alpha, *beta;       /* [value_heads] */
    const float *decay, *alpha_bias; /* value_heads in all */
    size_t state;                    /* value_heads * key_width * value_width floats, in the device's own order */
    float *output;                   /* [value_heads][value_width] */
    int key_heads, value_heads, key_width, value_width;
    void *scratch; /* as large as `mixed`, with its rows rounded up to whole tiles */

    struct convolve_op convolution; /* if it has an input, it first makes `mixed`, which a device then need not store */
};

enum gate_function { GATE_NONE, GATE_SIGMOID, GATE_SILU };

/* For each head: output = (norm ? rms(input) . norm : input) . function(gate) */
struct gate_heads_op {
    const float *input; /* [heads][head_width]; may be output.values */
    const float *norm;  /* head_width in all, or NULL */
    const float *gate;  /* [heads][gate_stride], of which the first head_width count */
    int gate_stride;
    enum gate_function function;
    int heads, head_width;
    float epsilon;
    struct activations output;
};

/* Rotates the first 2 * pairs values of a head, pair i by the f32 product position * frequencies[i]. */
struct rope {
    const float *frequencies;
    int pairs;
    bool interleaved; /* pairs are (2i, 2i + 1) rather than (i, i + pairs) */
    float amplitude;  /* multiplies the sines and cosines */

    /* The pairs take turns on the three axes. Once the row or the column has had so many, time takes its turns. */
    int row_pairs, column_pairs;
};

ANY_DEVICE float rope_angle(const struct rope *rope, struct rope_position position, int pair, float frequency)
{
    const int turn = pair / 3, axis = pair % 3;
    const int32_t along = axis == 1 && turn < rope->row_pairs      ? position.row
                          : axis == 2 && turn < rope->column_pairs ? position.column
                                                                   : position.time;
    return (float)along * frequency;
}

#define MAX_HEAD_SETS 4

enum head_norm {
    HEAD_NORM_NONE,
    HEAD_NORM_EACH,  /* rms(head) . norm, with head_width weights in all */
    HEAD_NORM_WHOLE, /* one rms over all heads, with heads * head_width weights */
    HEAD_NORM_CLIP,  /* head . norm, with as many weights, and then times min(1, longest / (its length + 1e-6)) */
};

/* Queries may grow with their position, by the factor 1 + rate * ln(max(1, (position + 1) / start)). */
struct growth {
    float rate, start;
};

ANY_DEVICE float growth_at(struct growth growth, int position)
{
    return growth.rate == 0.0F ? 1.0F : 1.0F + growth.rate * logf(fmaxf((float)(position + 1) / growth.start, 1.0F));
}

ANY_DEVICE float clip_factor(float squares, float longest)
{
    return fminf(longest / (sqrtf(squares) + 1e-6F), 1.0F);
}

/* Prepares queries, keys and values: each head is normalised, rotated, and written out or appended to a cache.
 * f16 saturates. */
struct prepare_heads_op {
    struct rope rope;
    float epsilon;
    int count;
    struct head_set {
        const float *input; /* [heads][input_stride], of which the first head_width count */
        int input_stride;
        int heads, head_width;
        enum head_norm norm_kind;
        const float *norm; /* NULL for ones */
        bool rotate;
        float *output; /* [heads][head_width], not the input; NULL to append to the cache */
        size_t cache;
        float longest;        /* with HEAD_NORM_CLIP */
        struct growth growth; /* likewise */
    } sets[MAX_HEAD_SETS];
    enum page_group group; /* of the caches */
    struct window window;
};

/* The blocks of block_tokens positions that each row attends to, besides the tail after its last full block.
 * A row at position p has (p + 1) / block_tokens full blocks. With at most `budget` of them it attends to everything,
 * and its list is neither written nor read. */
struct selection {
    int32_t *blocks; /* [budget], rising; NULL for dense attention */
    int budget, block_tokens;
};

/* Rows of the indexer's scores that exist at once. */
#define SELECT_ROWS 256
static_assert(MAX_DECODE_ROWS <= SELECT_ROWS, "a decode step scores all its rows at once");

/* The indexer. Each block that the step completes gets its key, rope(rms(mean of raw keys) . key_norm) at the block's
 * first position. Each row then takes its best full blocks by the sum over heads of max(0, dot(query, key)); among
 * equal scores the earlier block wins. With selection.blocks NULL, only the keys are made.
 *
 * Block keys are f16, or f32 in an exact step. A key lies in the page of its block's last position p, as entry
 * p % PAGE_TOKENS / block_tokens. */
struct select_op {
    const float *queries;  /* [heads][head_width], prepared */
    const float *raw_keys; /* [head_width] */
    const float *key_norm; /* head_width in all */
    size_t open_sum;       /* state of head_width floats: the raw keys of the unfinished block, added in order */
    size_t block_keys;     /* a cache of [entry][head_width], in PAGES_INDEXER */
    float *scores;         /* scratch: min(rows, SELECT_ROWS) * max_blocks in all */
    struct selection selection;
    struct rope rope;
    int heads, head_width, max_blocks;
    float epsilon;
};

/* A decode step divides a row's keys into at most this many parts. */
#define ATTEND_PARTS 64

/* A device may treat a chunk of up to so many rows as a decode step. */
#define ATTEND_FEW_ROWS 8

/* How many parts the rows of a step may have between them. A dense chunk needs them until it fills a GPU unaided. */
ANY_DEVICE int attend_step_parts(enum step_kind kind, int rows, bool is_dense)
{
    const int of_few = ATTEND_FEW_ROWS * ATTEND_PARTS, of_dense = 4 * (rows < 512 ? rows : 512);
    if (kind == STEP_DECODE)
        return rows * ATTEND_PARTS;
    return is_dense && of_dense > of_few ? of_dense : of_few;
}

/* Adds dot(queries[head], table[d]) to the score of the key that lies d < extent positions back. */
struct distance_bias {
    const float *queries; /* [heads][width], prepared */
    const float *table;   /* extent * width in all */
    int width;            /* a multiple of 4 */
    int extent;           /* 0 for no bias */
};

/* Causal softmax attention over caches that already hold the step's rows. Head h reads head h / (heads / kv_heads). */
struct attend_op {
    const float *queries; /* [heads][head_width], prepared */
    size_t keys, values;  /* caches */
    struct selection selection;
    float *parts;  /* scratch: attend_step_parts() * heads * (head_width + 4) in all */
    float *output; /* [heads][head_width] */
    int heads, kv_heads, head_width;
    float scale;
    enum page_group group;
    int sparse_layer; /* its part of the block cache */

    /* Neither of these goes with a selection. */
    struct window window;
    struct distance_bias bias;

    /* A head's sink is one more score in its softmax, which has no value. */
    const float *sinks; /* [sink_stride], of which the first `heads` count; or NULL */
    int sink_stride;    /* 0 if all rows have the same */

    /* The output is multiplied by the sigmoids of the gates, and then quantised to the spans. Either may be NULL. */
    const float *gates; /* [heads][gate_stride], of which the first head_width count */
    int gate_stride;
    struct q8_span *spans;
};

/* Those last steps as an operation of their own. */
ANY_DEVICE struct gate_heads_op attention_finish(const struct attend_op *op)
{
    const int pieces = (op->head_width + MAX_HEAD_WIDTH - 1) / MAX_HEAD_WIDTH; /* gated heads are in one */
    const struct gate_heads_op finish = {op->output,
                                         NULL,
                                         op->gates,
                                         op->gate_stride,
                                         op->gates ? GATE_SIGMOID : GATE_NONE,
                                         op->heads * pieces,
                                         op->head_width / pieces,
                                         0,
                                         {op->output, op->spans, op->heads * op->head_width}};
    return finish;
}

/* Picks the `used` largest logits, best first; among equals the lower expert wins. Whatever the logits hold, NaN
 * included, a row's picks are distinct experts. */
struct route_op {
    const float *logits; /* [expert_count] */
    int32_t *experts;    /* [used] */
    float *weights;      /* [used]: the softmax over the picks, or over all experts without `renormalize` */
    int expert_count, used;
    bool renormalize;

    /* With a bias, it picks by sigmoid(logit) + bias instead, and the weights are the picks' sigmoids, scaled to add up
     * to `total`. */
    const float *bias; /* expert_count in all, or NULL */
    float total;
};

enum expert_part { EXPERT_GATE, EXPERT_UP, EXPERT_DOWN, EXPERT_PARTS };

/* What finishes the products with one part of a layer's experts. Either may be NULL. */
struct expert_terms {
    const float *scales; /* one for each expert */
    const float *biases; /* for each expert, one for each of the part's rows */
};

/* The experts of one layer. A pick is one row's choice of one expert, numbered row * used + rank. */
struct expert_shape {
    struct matrix parts[EXPERT_PARTS]; /* without data */
    size_t offsets[EXPERT_PARTS];      /* in a slot; multiples of 256 */
    size_t slot_bytes;                 /* a multiple of 256 */
    int used;
    struct glu glu;
    struct expert_terms terms[EXPERT_PARTS];
};

#define TASK_PICKS 64
static_assert(MAX_DECODE_ROWS <= TASK_PICKS, "in a decode step, the CPU gives an expert all its picks in one task");

/* One expert and 1 to TASK_PICKS entries of experts_op.picks. */
struct expert_task {
    const uint8_t *parts[EXPERT_PARTS];
    int first, count;
    int expert;
};

/* Runs experts on the picks that chose them. Other picks' outputs are left alone. */
struct experts_op {
    struct expert_shape shape;
    const struct expert_task *tasks; /* within entries [first, first + count), and on a GPU all of them */
    int task_count;
    const int32_t *picks;
    int first, count;
    struct activations input;
    struct activations hidden; /* scratch: a row for each entry of `picks` */
    float *outputs;            /* a row of input.width for each pick */

    /* On the CPU, if not 0: the last task gets only so many of its first hidden values, and no outputs. */
    int divided_rows;
};

/* From zero and in rank order, output = fma(weights[k], outputs[k], output); then the shared expert likewise, with a
 * weight of sigmoid(shared_gate), or 1 without a gate. */
struct combine_op {
    const float *outputs;     /* [used][width] */
    const float *weights;     /* [used] */
    const float *shared;      /* [width], or NULL */
    const float *shared_gate; /* [1], or NULL */
    float *output;            /* [width] */
    int used, width;
};

struct block_maximum {
    float value;
    int32_t id;
};

/* The highest of each LOGIT_BLOCK logits and the first id that has it, which spares a sampler reading the others. NaN
 * counts as minus infinity. */
struct block_maxima_op {
    float *logits;                /* [count] */
    struct block_maximum *maxima; /* [DIVIDE_UP(count, LOGIT_BLOCK)] */
    int count;
    float cap; /* unless it is 0, each logit first becomes soft_cap(logit, cap) */
};
