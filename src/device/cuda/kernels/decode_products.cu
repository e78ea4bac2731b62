/* The dense products of a decode step. A block takes one tile of one matrix. */
#include "device/cuda/kernels/decode_tiles.cuh"

DEVICE tile_inputs activate_in_block(uint8_t *shared, const decode_multiply &job, const tile &t)
{
    constexpr int batch = 4;
    const int threads = (int)blockDim.x;
    float *values = (float *)shared;
    await_previous();
    for (int first = (int)threadIdx.x; first < t.cols; first += batch * threads) {
        float gates[batch], ups[batch];
        load_strided(gates, job.gate, first, threads, t.cols, 0.0F);
        load_strided(ups, job.up, first, threads, job.up ? t.cols : 0, 1.0F);
        apply_glu_to_lane(gates, job.glu, job.gate_scale, ups);
#pragma unroll
        for (int i = 0; i < batch; i++)
            if (first + i * threads < t.cols)
                values[first + i * threads] = gates[i];
    }
    __syncthreads();
    return quantize_in_block((q8_span *)(values + t.cols), {values, nullptr, 1, 0, 1}, t);
}

template <int at_once, bool activates = false> DEVICE void multiply_decode(const decode_multiply &job, int count)
{
    release_next();
    int index = 0;
    while ((int)blockIdx.x >= job.block_ends[index])
        index++;
    const auto &product = job.op.products[index];
    const int tile_index = (int)blockIdx.x - (index ? job.block_ends[index - 1] : 0);

    uint8_t *shared = dynamic_shared();
    const int first_row = tile_index * job.tilings[index].rows;
    const ptrdiff_t shift = (ptrdiff_t)(stored_row(&job.op, first_row) - first_row) * product.weights.row_bytes;
    const tile t = start_tile(shared, product.weights, product.weights.data + shift, job.tilings[index], tile_index);
    multiply_tile<at_once>(t, activates ? activate_in_block(shared, job, t)
                                        : tile_inputs{job.op.input.values, job.op.input.spans, count, 0, 1});
    for_own_results(t, count, [&](int input, int row) {
        const float total = row_total(t, input, row);
        product.output[(size_t)input * product.weights.rows + t.first_row + row] =
            product.bias ? total + product.bias[t.first_row + row] : total;
    });
}

EARLY_KERNEL(multiply_one_row, TWO_BLOCKS_OF(DECODE_MAX_THREADS), const decode_multiply &job)
{
    multiply_decode<1>(job, 1);
}

EARLY_KERNEL(multiply_row_pairs, REGISTERS_FOR(PAIRS_THREADS), const decode_multiply &job)
{
    multiply_decode<2>(job, job.inputs);
}

EARLY_KERNEL(multiply_few_rows, REGISTERS_FOR(FEW_ROWS_THREADS), const decode_multiply &job)
{
    multiply_decode<DECODE_ROWS_AT_ONCE>(job, job.inputs);
}

EARLY_KERNEL(multiply_activated, TWO_BLOCKS_OF(DECODE_MAX_THREADS), const decode_multiply &job)
{
    multiply_decode<1, true>(job, 1);
}
