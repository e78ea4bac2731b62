/* Small kernels with known results. They run on the emulator and on a GPU, so they also hold one to the other. */
#include "device/cuda/kernels/intrinsics.cuh"
#include "probes.h"

/* Appends a decimal digit to each word, so that the result spells the order of launches. */
KERNEL(probe_append, 64, const probe &op)
{
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    uint32_t &word = ((uint32_t *)op.output)[block * blockDim.x + threadIdx.x];
    word = 10 * word + op.value;
}

KERNEL(probe_raise_flag, 1, const probe &op)
{
    store_flag((uint32_t *)op.output, op.value);
}

KERNEL(probe_await_flag, 1, const probe &op)
{
    const uint64_t deadline = nanoseconds() + 10000000000;
    while (load_flag((const uint32_t *)op.input) != op.value && nanoseconds() < deadline)
        spin_pause();
}

/* Uses the last words of `value` bytes of dynamic shared memory. */
KERNEL(probe_neighbours, 96, const probe &op)
{
    const unsigned all = ~0U, thread = threadIdx.x, mine = 100 + thread;
    neighbours &found = ((neighbours *)op.output)[thread];
    found.flipped = __shfl_xor_sync(all, mine, 5);
    found.first_of_eight = __shfl_sync(all, mine, 0, 8);
    found.above = __shfl_down_sync(all, mine, 3);
    found.below = __shfl_up_sync(all, mine, 2, 16);
    found.thirds_in_warp = __ballot_sync(all, thread % 3 == 0);
    found.same_fourth = __match_any_sync(all, thread / 4);

    uint32_t *end = (uint32_t *)(dynamic_shared() + op.value);
    *(end - 1 - thread) = mine;
    found.thirds_in_block = __syncthreads_count(thread % 3 == 0);
    found.mirrored = *(end - blockDim.x + thread);
}

KERNEL(probe_bytes, 1, const probe &op)
{
    const uint32_t low = ((const uint32_t *)op.input)[0], high = ((const uint32_t *)op.input)[1];
    uint32_t *results = (uint32_t *)op.output;
    results[0] = __byte_perm(low, high, 0x7531);
    results[1] = permute_bytes(low, high, 0x4b83);
    results[2] = __dp4a((int)low, (int)high, 1000);
    results[3] = __vsub4(low, high);
    results[4] = __vcmpne4(low, low ^ 0x00100001);
    results[5] = __funnelshift_r(low, high, 8);
}

/* Writes c[16][8] four times: by int8 tiles of depth 32, by those of depth 16, by f16 tiles, and by f16 tiles with b
 * taken as [depth][column]. */
KERNEL(probe_tiles, 32, const probe &op)
{
    __shared__ __align__(16) tile_operands tiles;
    const size_t lane = threadIdx.x;
    for (size_t offset = 16 * lane; offset < sizeof tiles; offset += 16 * 32)
        copy_async((uint8_t *)&tiles + offset, (const uint8_t *)op.input + offset);
    await_copies();
    __syncthreads();

    uint32_t a[4], b[4], turned[4];
    load_tiles(a, &tiles.a[lane % 16][lane / 16 * 16]);
    load_tiles(b, &tiles.b[lane % 16][lane / 16 * 16]);
    load_tiles_transposed(turned, &tiles.b[lane % 16][0]);
    int deep[4] = {}, shallow[4] = {};
    float plain[4] = {}, transposed[4] = {};
    mma_int8_k32(deep, a, b[0], b[2]);
    mma_int8_k16(shallow, a[0], a[1], b[0]);
    mma_int8_k16(shallow, a[2], a[3], b[2]);
    mma_f16(plain, a, b[0], b[2]);
    mma_f16(transposed, a, turned[0], turned[1]);

    for (size_t i = 0; i < 4; i++) {
        float *c = (float *)op.output + (lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2;
        c[0] = (float)deep[i], c[128] = (float)shallow[i], c[256] = plain[i], c[384] = transposed[i];
    }
}

/* The rest are mistakes, for the emulator to catch. */

KERNEL(probe_load_vector, 1, const probe &op)
{
    const uint4 vector = *(const uint4 *)op.input;
    *(uint32_t *)op.output = vector.y;
}

KERNEL(probe_divided_warp, 32, const probe &op)
{
    if (threadIdx.x < op.value)
        *(uint32_t *)op.output = __ballot_sync(~0U, 1);
}

KERNEL(probe_early_read, 1, const probe &op)
{
    const uint32_t *shared = (const uint32_t *)dynamic_shared();
    copy_async(dynamic_shared(), op.input);
    ((uint32_t *)op.output)[0] = shared[0];
    await_copies();
    ((uint32_t *)op.output)[1] = shared[0];
}
