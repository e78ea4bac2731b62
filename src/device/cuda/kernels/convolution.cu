/* The causal convolution. Its bits do not depend on how rows are divided into steps. */
#include "device/cuda/kernels/convolution.cuh"

/* Rows before the step's first are negative, and come from the history. */
DEVICE float convolution_input(const convolve_op &op, const float *history, int row, int channel)
{
    const int history_rows = (op.taps - 1) * op.dilation;
    const float *rows = row < 0 ? history : op.input;
    return rows[(size_t)(row < 0 ? row + history_rows : row) * op.channels + channel];
}

/* The operation on one segment's rows. */
DEVICE convolve_op convolve_of_segment(const convolve_args &args, const segment &own)
{
    convolve_op op = args.op;
    op.input += (size_t)own.first_row * op.channels;
    op.output += (size_t)own.first_row * op.channels;
    return op;
}

EARLY_KERNEL(convolve_channels, CONVOLVE_THREADS, const convolve_args &args)
{
    const int channel = (int)(blockIdx.x * CONVOLVE_CHANNELS + threadIdx.x % CONVOLVE_CHANNELS);
    release_next();
    const segment own = segment_of_block(args.step, blockIdx.z);
    const convolve_op op = convolve_of_segment(args, own);
    float *history = step_state(&args.step, (int)blockIdx.z, op.history);
    const int slot = (int)threadIdx.x / CONVOLVE_CHANNELS, slots = (int)blockDim.x / CONVOLVE_CHANNELS;
    const int first_row = (int)blockIdx.y * args.block_rows, end_row = min(first_row + args.block_rows, own.rows);
    const int history_rows = (op.taps - 1) * op.dilation;
    if (channel < op.channels && own.rows > 0) {
        prefetch(op.kernel + (size_t)channel * op.taps);
        for (int row = slot; row < history_rows; row += slots)
            prefetch(history + (size_t)row * op.channels + channel);
    }
    await_previous();
    if (own.rows == 0)
        return;

    for (int row = first_row + slot; row < end_row && channel < op.channels; row += slots) {
        float *output = op.output + (size_t)row * op.channels + channel;
        const float before = op.accumulate ? *output : 0.0F;
        float sum = 0.0F;
#pragma unroll 4
        for (int tap = 0; tap < op.taps; tap++)
            sum = fmaf(op.kernel[(size_t)channel * op.taps + tap],
                       convolution_input(op, history, row - history_rows + tap * op.dilation, channel), sum);
        *output = before + silu(sum);
    }

    if (blockIdx.y > 0 || args.step.tentative)
        return;
    /* Rows only move towards the front, so an iteration overwrites nothing that a later one reads. */
    for (int first = 0; first < history_rows; first += slots) {
        const int row = first + slot;
        const bool moves = row < history_rows && channel < op.channels;
        const float value = moves ? convolution_input(op, history, own.rows - history_rows + row, channel) : 0.0F;
        __syncthreads();
        if (moves)
            history[(size_t)row * op.channels + channel] = value;
    }
}

/* A thread loads its whole run at once, and so has enough bytes under way to keep the memory busy. */
KERNEL(convolve_runs, CONVOLVE_RUN_THREADS, const convolve_args &args)
{
    constexpr int history_rows = CONVOLVE_RUN_TAPS - 1;
    const convolve_op op = convolve_of_segment(args, args.step.chunk);
    const int quad = (int)(blockIdx.x * blockDim.x + threadIdx.x), first_row = (int)blockIdx.y * CONVOLVE_RUN_ROWS;
    const size_t row_quads = op.channels / 4;
    if (4 * quad >= op.channels)
        return;
    const float4 *input = (const float4 *)op.input + quad;
    float4 *history = (float4 *)step_state(&args.step, 0, op.history) + quad, *output = (float4 *)op.output + quad;

    float4 kernels[4], run[history_rows + CONVOLVE_RUN_ROWS];
#pragma unroll
    for (int i = 0; i < history_rows + CONVOLVE_RUN_ROWS; i++) {
        const int row = min(first_row - history_rows + i, args.step.rows - 1);
        run[i] = *(i < history_rows && first_row == 0 ? history + i * row_quads : input + row * row_quads);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        kernels[i] = ((const float4 *)op.kernel)[4 * quad + i];
#pragma unroll
    for (int i = 0; i < CONVOLVE_RUN_ROWS; i++) {
        const float4 a = run[i], b = run[i + 1], c = run[i + 2], d = run[i + 3];
        const float4 result =
            make_float4(convolve_taps(kernels[0], a.x, b.x, c.x, d.x), convolve_taps(kernels[1], a.y, b.y, c.y, d.y),
                        convolve_taps(kernels[2], a.z, b.z, c.z, d.z), convolve_taps(kernels[3], a.w, b.w, c.w, d.w));
        if (first_row + i < args.step.rows)
            output[(first_row + i) * row_quads] = result;
    }
    for (int i = 0; i < history_rows && first_row == 0; i++)
        history[i * row_quads] = input[(args.step.rows - history_rows + i) * row_quads];
}
