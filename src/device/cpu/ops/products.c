/* Products with weights: how matrices and experts are divided between threads. */
#include <stdatomic.h>

#include "device/cpu/ops/ops.h"

/* Enough pieces that threads end together, and no more, since each costs a call. */
#define PIECES_PER_THREAD 16
#define MAX_PIECE_BYTES (128 * KIB)

/* Marks an item as large enough to be a task of its own. */
#define WHOLE_TASK GIB

/* Experts that run between two barriers. Their hidden rows are still in cache when they are read. */
#define EXPERT_BATCH 64

/* Up to TASK_PICKS rows of activations, and where their products go. */
struct operands {
    const struct activations *input;
    int count;
    const float *values[TASK_PICKS];
    const struct q8_span *spans[TASK_PICKS];
    float *outputs[TASK_PICKS];
};

static void set_operand(struct operands *operands, int i, size_t row, float *output)
{
    const struct activations *input = operands->input;
    operands->values[i] = input->values ? activation_row(input, row) : NULL;
    operands->spans[i] = input->spans ? input->spans + row * span_count(input->width) : NULL;
    operands->outputs[i] = output;
}

/* Up to `rows` rows of a matrix that lies at `data`. */
static struct matrix piece_of(const struct matrix *whole, const uint8_t *data, int first, int rows)
{
    struct matrix piece = *whole;
    piece.data = data + (size_t)first * whole->row_bytes;
    piece.rows = MIN(rows, whole->rows - first);
    return piece;
}

static void multiply_piece(const struct cpu *cpu, const struct matrix *weights, const struct operands *operands)
{
    const struct cpu_kernels *kernels = &cpu->kernels;
    if (operands->input->spans && !quant_is_float(weights->type)) {
        kernels->q8_product(weights, operands->spans, operands->outputs, operands->count);
    } else {
        f32_product_fn *product = operands->count <= WINDOW_ROWS ? kernels->f32_window : kernels->f32_chunk;
        product(weights, operands->values, operands->outputs, operands->count);
    }
}

/* The rows in a piece, for a job that reads `job_bytes` of weights in all. */
static int piece_rows(const struct device *device, size_t job_bytes, size_t row_bytes)
{
    const size_t pieces = (size_t)pool_threads(((const struct cpu *)device)->pool) * PIECES_PER_THREAD;
    const size_t tiles = MIN(job_bytes / pieces, MAX_PIECE_BYTES) / (KERNEL_ROW_TILE * row_bytes);
    return KERNEL_ROW_TILE * (int)MAX(tiles, 1);
}

static size_t matrix_bytes(const struct matrix *matrix)
{
    return (size_t)matrix->rows * matrix->row_bytes;
}

/* An item is one piece of one matrix times one block of inputs. */
struct multiply_plan {
    const struct multiply_op *op;
    int piece_rows[MAX_PRODUCTS], pieces[MAX_PRODUCTS];
    int input_blocks;
};

static void multiply_item(const struct job *job, int item, float *scratch)
{
    (void)scratch;
    const struct multiply_plan *plan = job->op;
    int index = 0, piece = item / plan->input_blocks;
    for (; piece >= plan->pieces[index]; index++)
        piece -= plan->pieces[index];
    const struct product *product = &plan->op->products[index];
    const int first = piece * plan->piece_rows[index], first_input = item % plan->input_blocks * TASK_PICKS;
    const struct matrix weights = piece_of(&product->weights, product->weights.data, first, plan->piece_rows[index]);

    struct operands operands = {.input = &plan->op->input, .count = MIN(TASK_PICKS, job->step->rows - first_input)};
    for (int i = 0; i < operands.count; i++) {
        const size_t row = first_input + i;
        set_operand(&operands, i, row, product->output + row * product->weights.rows + first);
    }
    multiply_piece(job->cpu, &weights, &operands);
    for (int i = 0; product->bias && i < operands.count; i++)
        job->cpu->loops->add_scaled(operands.outputs[i], 1.0F, product->bias + first, weights.rows);
}

void cpu_multiply(struct device *device, const struct step *step, const struct multiply_op *op)
{
    struct multiply_plan plan = {.op = op, .input_blocks = DIVIDE_UP(step->rows, TASK_PICKS)};
    size_t bytes = 0;
    for (int i = 0; i < op->count; i++)
        bytes += plan.input_blocks * matrix_bytes(&op->products[i].weights);
    int items = 0;
    for (int i = 0; i < op->count; i++) {
        const struct matrix *weights = &op->products[i].weights;
        plan.piece_rows[i] = piece_rows(device, bytes, weights->row_bytes);
        plan.pieces[i] = DIVIDE_UP(weights->rows, plan.piece_rows[i]);
        items += plan.pieces[i] * plan.input_blocks;
    }
    const size_t tile_values = (size_t)KERNEL_ROW_TILE * op->input.width * step->rows;
    cpu_share(device, step, &plan, (struct work){multiply_item, items, tile_values, 0});
}

/* One half of a batch of experts: gate and up, or down. An item is one piece of one expert. */
struct experts_plan {
    const struct experts_op *op;
    const struct expert_task *tasks;
    int piece_rows, pieces;
    atomic_int *pieces_done; /* for each task */
};

static void hidden_item(const struct job *job, int item, float *up_rows)
{
    const struct experts_plan *plan = job->op;
    const struct experts_op *op = plan->op;
    const struct expert_task *task = &plan->tasks[item / plan->pieces];
    const struct matrix *parts = op->shape.parts;
    const int first = item % plan->pieces * plan->piece_rows;
    const struct matrix gate = piece_of(&parts[EXPERT_GATE], task->parts[EXPERT_GATE], first, plan->piece_rows);
    const struct matrix up = piece_of(&parts[EXPERT_UP], task->parts[EXPERT_UP], first, plan->piece_rows);

    struct operands operands = {.input = &op->input, .count = task->count};
    for (int i = 0; i < task->count; i++)
        set_operand(&operands, i, op->picks[task->first + i] / op->shape.used, up_rows + i * up.rows);
    multiply_piece(job->cpu, &up, &operands);
    for (int i = 0; i < task->count; i++)
        operands.outputs[i] = activation_row(&op->hidden, task->first + i) + first;
    multiply_piece(job->cpu, &gate, &operands);
    for (int i = 0; i < task->count; i++)
        job->cpu->kernels.silu_product(operands.outputs[i], up_rows + i * up.rows, up.rows, operands.outputs[i]);

    /* A span crosses pieces. Leaving it to whoever ends an expert's last piece saves a barrier. */
    const bool last = atomic_fetch_add(&plan->pieces_done[item / plan->pieces], 1) == plan->pieces - 1;
    if (last && !quant_is_float(parts[EXPERT_DOWN].type))
        for (int i = 0; i < task->count; i++)
            cpu_quantize_row(job->cpu, &op->hidden, task->first + i);
}

static void down_item(const struct job *job, int item, float *scratch)
{
    (void)scratch;
    const struct experts_plan *plan = job->op;
    const struct experts_op *op = plan->op;
    const struct expert_task *task = &plan->tasks[item / plan->pieces];
    const int first = item % plan->pieces * plan->piece_rows;
    const struct matrix down =
        piece_of(&op->shape.parts[EXPERT_DOWN], task->parts[EXPERT_DOWN], first, plan->piece_rows);

    struct operands operands = {.input = &op->hidden, .count = task->count};
    for (int i = 0; i < task->count; i++) {
        float *output = op->outputs + (size_t)op->picks[task->first + i] * op->input.width;
        set_operand(&operands, i, task->first + i, output + first);
    }
    multiply_piece(job->cpu, &down, &operands);
}

/* Divides `count` matrices of one shape into pieces, and returns the number of items. */
static int divide_experts(const struct device *device, struct experts_plan *plan, enum expert_part part, int count)
{
    const struct matrix *shape = &plan->op->shape.parts[part];
    const int rows = piece_rows(device, count * matrix_bytes(shape), shape->row_bytes);
    plan->piece_rows = MIN(rows, shape->rows);
    plan->pieces = DIVIDE_UP(shape->rows, plan->piece_rows);
    return count * plan->pieces;
}

void cpu_experts(struct device *device, const struct step *step, const struct experts_op *op)
{
    for (int first = 0; first < op->task_count; first += EXPERT_BATCH) {
        const int count = MIN(EXPERT_BATCH, op->task_count - first);
        atomic_int pieces_done[EXPERT_BATCH] = {0};
        struct experts_plan plan = {.op = op, .tasks = op->tasks + first, .pieces_done = pieces_done};
        int items = divide_experts(device, &plan, EXPERT_GATE, count);
        cpu_share(device, step, &plan,
                  (struct work){hidden_item, items, WHOLE_TASK, (size_t)TASK_PICKS * plan.piece_rows});
        items = divide_experts(device, &plan, EXPERT_DOWN, count);
        cpu_share(device, step, &plan, (struct work){down_item, items, WHOLE_TASK, 0});
    }
}
