/* Short convolutions. Their bits do not depend on how rows are divided into steps. */
#include "device/cuda/kernels/blocks.cuh"

/* The grid's axes are channels, runs of rows, and each convolution of each segment. */
EARLY_KERNEL(convolve_shortly, SHORT_CONVOLVE_THREADS, const short_convolve_args &args)
{
    const auto &op = args.op.convolutions[blockIdx.z % args.op.count];
    const int index = (int)blockIdx.z / args.op.count, taps = args.op.taps, history_rows = taps - 1;
    const int channel = (int)(blockIdx.x * blockDim.x + threadIdx.x), first_row = (int)blockIdx.y * SHORT_CONVOLVE_ROWS;
    release_next();
    const segment own = segment_of_block(args.step, index);
    if (channel >= op.channels || first_row >= own.rows)
        return await_previous();
    const float *input = op.input + (size_t)own.first_row * op.channels + channel;
    float *history = step_state(&args.step, index, op.history) + channel;
    const auto input_of = [&](int row) {
        return row < 0 ? history[(row + history_rows) * op.channels] : input[(size_t)row * op.channels];
    };

    const float *kernel = op.kernel + (size_t)channel * taps;
    const int head = op.row_taps ? channel / (op.channels / op.heads) : 0;
    prefetch(kernel);
    for (int row = 0; first_row == 0 && row < history_rows; row++)
        prefetch(history + row * op.channels);
    await_previous();
    for (int row = first_row; op.output && row < min(first_row + SHORT_CONVOLVE_ROWS, own.rows); row++) {
        const size_t step_row = own.first_row + row;
        float sum = input_of(row);
#pragma unroll 4
        for (int back = history_rows; back >= 0; back--) {
            const float value = input_of(row - back);
            sum = fmaf(kernel[history_rows - back], value, sum);
            if (op.row_taps)
                sum = fmaf(op.row_taps[(step_row * op.heads + head) * taps + back], value, sum);
        }
        float &output = op.output[step_row * op.output_stride + channel];
        output = op.accumulate ? fmaf(op.scale, sum, output) : op.scale * sum;
    }

    /* Rows only move towards the front, so none is overwritten before it has been read. */
    for (int row = 0; first_row == 0 && !args.step.tentative && row < history_rows; row++)
        history[row * op.channels] = input_of(own.rows - history_rows + row);
}
