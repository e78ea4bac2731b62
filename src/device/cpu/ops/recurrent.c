/* Operations that carry state from row to row. An item takes some channels through all the rows in order, so the
 * division of rows into steps changes nothing. */
#include "device/cpu/ops/ops.h"

#define ITEM_CHANNELS 256

/* Row `row` of a segment, where negative rows are the history's. */
static const float *convolved_row(const struct convolve_op *op, const float *history, int row)
{
    const int history_rows = (op->taps - 1) * op->dilation;
    return row < 0 ? history + (size_t)(history_rows + row) * op->channels : op->input + (size_t)row * op->channels;
}

/* The operation as one segment sees it: with its own rows. */
static struct convolve_op segment_convolution(struct convolve_op op, struct segment segment)
{
    op.input += (size_t)segment.first_row * op.channels;
    op.output += (size_t)segment.first_row * op.channels;
    return op;
}

static void move_history(const struct convolve_op *op, float *history, int rows, int first, int count)
{
    const int history_rows = (op->taps - 1) * op->dilation;
    for (int row = 0; row < history_rows; row++)
        memmove(history + (size_t)row * op->channels + first,
                convolved_row(op, history, rows - history_rows + row) + first, count * sizeof(float));
}

/* Writes [taps][count]. */
static void gather_taps(const struct convolve_op *op, float *kernel, int first, int count)
{
    for (int tap = 0; tap < op->taps; tap++)
        for (int c = 0; c < count; c++)
            kernel[tap * count + c] = op->kernel[(first + c) * op->taps + tap];
}

/* An item is some channels of one segment. */
static void convolve_channels(const struct cpu_job *job, int item, float *scratch)
{
    const int segments = step_segment_count(job->step);
    const struct segment segment = step_segment(job->step, item % segments);
    const struct convolve_op op = segment_convolution(*(const struct convolve_op *)job->op, segment);
    float *history = step_state(job->step, item % segments, op.history);
    const struct cpu_loops *loops = job->cpu->loops;
    const int first = item / segments * ITEM_CHANNELS, count = MIN(ITEM_CHANNELS, op.channels - first);
    float *sums = scratch, *kernel = scratch + ITEM_CHANNELS; /* [taps][count] */
    gather_taps(&op, kernel, first, count);

    for (int row = 0; row < segment.rows; row++) {
        memset(sums, 0, count * sizeof *sums);
        for (int tap = 0; tap < op.taps; tap++) {
            const float *input = convolved_row(&op, history, row - (op.taps - 1 - tap) * op.dilation);
            loops->add_product(sums, kernel + tap * count, input + first, count);
        }
        float *output = op.output + (size_t)row * op.channels + first;
        loops->silu_gate(op.accumulate ? sums : output, 1.0F, sums, NULL, count);
        if (op.accumulate)
            loops->add_scaled(output, 1.0F, sums, count);
    }
    if (!job->step->tentative)
        move_history(&op, history, segment.rows, first, count);
}

static int mean_segment_rows(const struct step *step)
{
    return step->rows / MAX(step_segment_count(step), 1);
}

void cpu_convolve(struct device *device, const struct step *step, const struct convolve_op *op)
{
    const size_t row_values = (size_t)ITEM_CHANNELS * (op->taps + 1);
    const int items = DIVIDE_UP(op->channels, ITEM_CHANNELS) * step_segment_count(step);
    cpu_parallel(device, step, op,
                 (struct work){convolve_channels, items, row_values * (mean_segment_rows(step) + 1), row_values});
}

/* One convolution of a short_convolve_op. */
struct short_plan {
    const struct short_convolution *own;
    int taps;
    int item_channels; /* with row taps, those of a head */
};

/* An item is some channels of one segment. */
static void convolve_shortly(const struct cpu_job *job, int item, float *scratch)
{
    const struct short_plan *plan = job->op;
    const struct short_convolution *own = plan->own;
    const struct cpu_loops *loops = job->cpu->loops;
    const int segments = step_segment_count(job->step), head = item / segments, taps = plan->taps;
    const int first = head * plan->item_channels, count = MIN(plan->item_channels, own->channels - first);
    const struct segment segment = step_segment(job->step, item % segments);
    const struct convolve_op op = {own->input + (size_t)segment.first_row * own->channels, own->kernel,
                                   .channels = own->channels, .taps = taps, .dilation = 1};
    float *history = step_state(job->step, item % segments, own->history), *sums = scratch, *kernel = scratch + count;
    if (own->output)
        gather_taps(&op, kernel, first, count);
    for (int row = 0; own->output && row < segment.rows; row++) {
        const size_t step_row = segment.first_row + row;
        memcpy(sums, convolved_row(&op, history, row) + first, count * sizeof *sums);
        for (int back = taps - 1; back >= 0; back--) {
            const float *input = convolved_row(&op, history, row - back) + first;
            loops->add_product(sums, kernel + (taps - 1 - back) * count, input, count);
            if (own->row_taps)
                loops->add_scaled(sums, own->row_taps[(step_row * own->heads + head) * taps + back], input, count);
        }
        float *output = own->output + step_row * own->output_stride + first;
        if (own->accumulate)
            loops->add_scaled(output, own->scale, sums, count);
        else
            loops->scale(output, own->scale, sums, NULL, count);
    }
    if (!job->step->tentative)
        move_history(&op, history, segment.rows, first, count);
}

void cpu_short_convolve(struct device *device, const struct step *step, const struct short_convolve_op *op)
{
    for (const struct short_convolution *own = op->convolutions; own < op->convolutions + op->count; own++) {
        const struct short_plan plan = {own, op->taps, own->row_taps ? own->channels / own->heads : ITEM_CHANNELS};
        const size_t row_values = (size_t)plan.item_channels * (op->taps + 1);
        const int items = DIVIDE_UP(own->channels, plan.item_channels) * step_segment_count(step);
        cpu_parallel(device, step, &plan,
                     (struct work){convolve_shortly, items, row_values * (mean_segment_rows(step) + 1), row_values});
    }
}

static float inverse_length(const struct cpu_loops *loops, const float *head, int width)
{
    return 1.0F / sqrtf(loops->dot(head, head, width) + 1e-6F);
}

/* An item is one strip of one segment. A head's state is stored strip after strip: the columns are independent, and a
 * strip stays in the first cache, as does the copy that a tentative step advances. */
static void delta_strip(const struct cpu_job *job, int item, float *scratch)
{
    const struct delta_op *op = job->op;
    const struct cpu_loops *loops = job->cpu->loops;
    const int strips = DIVIDE_UP(op->value_width, STRIP_COLUMNS);
    const int index = item / strips / op->value_heads;
    const struct segment segment = step_segment(job->step, index);
    const int head = item / strips % op->value_heads, first = item % strips * STRIP_COLUMNS;
    const size_t keys = (size_t)op->key_heads * op->key_width, values = (size_t)op->value_heads * op->value_width;
    const size_t column = head * op->value_width + first;
    struct delta_strip strip = {
        .state = step_state(job->step, index, op->state) + column * op->key_width,
        .key_width = op->key_width,
        .columns = MIN(STRIP_COLUMNS, op->value_width - first),
    };
    if (job->step->tentative)
        strip.state = memcpy(scratch, strip.state, sizeof *scratch * strip.key_width * strip.columns);
    for (int row = segment.first_row; row < segment.first_row + segment.rows; row++) {
        const float *mixed = op->mixed + row * (2 * keys + values);
        const int gate = row * op->value_heads + head;
        strip.query = mixed + head % op->key_heads * op->key_width;
        strip.key = strip.query + keys;
        strip.value = mixed + 2 * keys + column;
        strip.output = op->output + row * values + column;
        strip.query_scale = inverse_length(loops, strip.query, op->key_width) / sqrtf((float)op->key_width);
        strip.key_scale = inverse_length(loops, strip.key, op->key_width);
        strip.decay = expf(op->decay[head] * softplus(op->alpha[gate] + op->alpha_bias[head]));
        strip.decay = strip.decay < 1e-20F ? 0.0F : strip.decay; /* subnormal products are slow */
        strip.beta = sigmoid(op->beta[gate]);
        loops->delta(&strip);
    }
}

void cpu_delta(struct device *device, const struct step *step, const struct delta_op *op)
{
    if (op->convolution.input)
        cpu_convolve(device, step, &op->convolution);
    const int items = step_segment_count(step) * op->value_heads * DIVIDE_UP(op->value_width, STRIP_COLUMNS);
    const size_t strip_values = (size_t)op->key_width * MIN(op->value_width, STRIP_COLUMNS);
    cpu_parallel(device, step, op,
                 (struct work){delta_strip, items, 2 * strip_values * mean_segment_rows(step), strip_values});
}
