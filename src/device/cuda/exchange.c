#include "device/cuda/exchange.h"

#include "base/numbers.h"
#include "device/cuda/launch.h"

#define EXCHANGE_THREADS 256

/* Enough loads in flight to fill a PCIe 5 link, and few enough blocks to leave the hits their multiprocessors. */
#define MOST_FETCH_BLOCKS 32
#define FETCH_BLOCK_BYTES (64 * KIB)

static void compute(struct gpu *gpu, enum gpu_queue queue, const struct exchange_op *op, const uint8_t *const *slots)
{
    cuda_window_experts(gpu, queue, &op->step,
                        &(struct window_experts_op){op->shape, slots, op->input, op->hidden, op->outputs});
}

void cuda_queue_hits(struct gpu *gpu, const struct exchange_op *op)
{
    gpu_launch(gpu, (struct launch){"find_hits", .threads = ROUND_UP(op->step.rows * op->shape.used, 32)}, op);
    compute(gpu, QUEUE_MAIN, op, op->state->hit_slots);
}

void cuda_queue_misses(struct gpu *gpu, const struct exchange_op *op)
{
    const int fetch_blocks = (int)MIN(DIVIDE_UP(op->shape.slot_bytes, FETCH_BLOCK_BYTES), MOST_FETCH_BLOCKS);
    const int picks = op->step.rows * op->shape.used;
    gpu_launch(gpu, (struct launch){"post_routing", .threads = EXCHANGE_THREADS, .queue = QUEUE_SIDE}, op);
    gpu_launch(gpu, (struct launch){"fetch_experts", {fetch_blocks}, EXCHANGE_THREADS, .queue = QUEUE_SIDE}, op);
    compute(gpu, QUEUE_SIDE, op, op->state->fetched_slots);
    gpu_launch(gpu, (struct launch){"collect_outputs", {picks}, EXCHANGE_THREADS, .queue = QUEUE_SIDE}, op);
}
