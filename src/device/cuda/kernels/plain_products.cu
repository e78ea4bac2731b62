/* Any matrix times any number of f32 rows in the f32 order: exact steps, and float matrices of awkward shapes. */
#include "device/cuda/kernels/batches.cuh"

DEVICE void dequantize_group(float *out, quant_type type, const uint8_t *row, int index)
{
    bool has_minima, has_second_scale;
    const weight_group group = with_format(type, [&](auto format) {
        has_minima = format.has_minima;
        has_second_scale = format.chunk_scaling == HALF_FLOAT_SCALES;
        return unpack_signed<decltype(format)>(row, index, codebook_of(type));
    });
#pragma unroll
    for (int i = 0; i < GROUP_VALUES; i++) {
        const int half = i / (GROUP_VALUES / 2), code = (int8_t)(group.codes[i / 4] >> 8 * (i % 4));
        const float scale = has_second_scale && half ? group.second_scale : group.scale;
        const float scaled = scale * (float)group.sub_scales[half] * (float)code;
        out[i] = has_minima ? scaled + group.minimum * (float)group.sub_minima[half] : scaled;
    }
}

DEVICE void widen_values(float *out, quant_type type, const uint8_t *row, int first, int count)
{
    with_float_format(type, [&](auto format) {
        for (int i = 0; i < count; i++) {
            const uint8_t *value = row + (size_t)(first + i) * format.value_bytes;
            const uint32_t word = format.value_bytes == 2 ? load_u16(value) : load_u32(value);
            out[i] = format.widen(&word, 0);
        }
    });
}

DEVICE float span_value(const float *weights, const float *values, int width)
{
    float trees[FLOAT_CHAINS / VECTOR_VALUES];
#pragma unroll
    for (int l = 0; l < FLOAT_CHAINS / VECTOR_VALUES; l++) {
        float chains[VECTOR_VALUES] = {};
#pragma unroll 1
        for (int first = l * VECTOR_VALUES; first < width; first += FLOAT_CHAINS)
#pragma unroll
            for (int i = 0; i < VECTOR_VALUES; i++)
                if (first + i < width)
                    chains[i] = fmaf(weights[first + i], values[first + i], chains[i]);
        trees[l] = tree(chains);
    }
    return tree(trees);
}

DEVICE product_batch find_pick_batch(const batched_product &product)
{
    for (const expert_job *job = product.jobs->list; job < product.jobs->list + product.jobs->count; job++)
        for (int i = 0; i < job->pick_count; i++)
            if (job->picks[i].number == batch_index())
                return {job->slot + product.slot_offset, nullptr, batch_index(), 1};
    return {};
}

/* For each span, a thread converts one group of one row, and then goes through every eighth input of that row. */
KERNEL(multiply_plain, PLAIN_THREADS, const batched_product &job)
{
    __shared__ float weights[PLAIN_TILE_ROWS][SPAN_VALUES + 1], totals[BATCH_INPUTS][PLAIN_TILE_ROWS];
    const product_batch b = job.jobs ? find_pick_batch(job) : find_batch(job);
    if (b.count == 0)
        return;
    const int r = (int)threadIdx.x % PLAIN_TILE_ROWS, g = (int)threadIdx.x / PLAIN_TILE_ROWS;
    const int row = (int)blockIdx.y * PLAIN_TILE_ROWS + r, cols = job.op.input.width;
    const quant_type type = weight_type(job);
    const uint8_t *stored = weight_row(job, b.weights, row);

    for (int first = 0; first < cols; first += SPAN_VALUES) {
        const int col = first + g * GROUP_VALUES;
        float *converted = &weights[r][g * GROUP_VALUES];
        if (is_float_type(type))
            widen_values(converted, type, stored, col, min(GROUP_VALUES, cols - col));
        else if (col < cols)
            dequantize_group(converted, type, stored, col / GROUP_VALUES);
        __syncthreads();
        for (int column = g; column < b.count; column += SPAN_GROUPS) {
            const float *values = job.op.input.values + (size_t)input_row(job, b, column) * cols + first;
            const float value = span_value(weights[r], values, min(SPAN_VALUES, cols - first));
            totals[column][r] = (first ? totals[column][r] : 0.0F) + value;
        }
        __syncthreads();
    }
    const row_target target = target_of(job, row);
    for (int column = g; column < b.count && row < job.rows; column += SPAN_GROUPS) {
        float &result = target.at(output_row(job, b, column));
        const float product = target.finish(totals[column][r]);
        result = job.part == EXPERT_UP ? apply_glu(job.glu, result, product) : product;
    }
}

KERNEL(quantize_hidden, QUANTIZE_THREADS, const quantize_rows &job)
{
    const int spans = span_count(job.rows.width);
    const int index = (int)(blockIdx.x * (QUANTIZE_THREADS / WARP_LANES) + threadIdx.x / WARP_LANES);
    if (index < job.count * spans)
        quantize_stored_span(job.rows, job.first + index / spans, index % spans);
}
