#include "device/cuda/exchange.h"

#include "device/cuda/decode_experts.h"
#include "device/cuda/launch.h"
#include "device/cuda/layer_kernels.h"

void cuda_exchange_set_deadline(struct gpu *gpu, struct exchange_state *state)
{
    gpu_launch(gpu, (struct launch){"set_deadline", .threads = 1},
               &(struct deadline_op){state, (uint64_t)(1e9 * WATCHDOG_PATIENCE_SECONDS)});
}

void cuda_exchange_route(struct gpu *gpu, const struct exchange_op *op)
{
    const struct launch launch = {.kernel = "route_and_post",
                                  .blocks = {op->rows, op->post || op->quantizes ? 2 : 1},
                                  .threads = op->post || op->quantizes ? INPUT_THREADS : WARP_LANES,
                                  .shared_bytes = route_shared_bytes(&op->route)};
    gpu_launch(gpu, launch, op);
}

void cuda_exchange_finish(struct gpu *gpu, const struct step *step, const struct exchange_op *op,
                          const struct shared_expert *shared)
{
    struct device *device = gpu_device(gpu);
    if (shared && !cuda_can_fuse_shared(gpu, &op->experts, shared)) {
        cuda_multiply(device, step, &shared->gate_and_up);
        cuda_activate(device, step, &shared->down);
        shared = NULL;
    }
    if (op->post)
        device_mark(device, PART_WAITING);
    if (op->post || op->rows > 1) /* a lone row's picks are its jobs already */
        gpu_launch(gpu, (struct launch){"take_orders", .threads = ROUND_UP(op->rows * op->route.used, WARP_LANES)}, op);
    device_mark(device, PART_HITS);
    cuda_decode_experts(gpu, op, shared);
}
