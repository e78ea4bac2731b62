/* The delta net's usual convolution, which has CONVOLVE_RUN_TAPS taps. */
#pragma once

#include "device/cuda/kernels/blocks.cuh"

DEVICE float convolve_taps(float4 kernel, float first, float second, float third, float fourth)
{
    return silu(fmaf(kernel.w, fourth, fmaf(kernel.z, third, fmaf(kernel.y, second, kernel.x * first))));
}

/* A thread's channel, for a kernel that convolves row after row. */
struct running_channel {
    int index;
    float4 kernel;
    float recent[CONVOLVE_RUN_TAPS - 1];
};

DEVICE running_channel start_channel(const convolve_op &op, const float *history, int index)
{
    return {index,
            ((const float4 *)op.kernel)[index],
            {history[index], history[op.channels + index], history[2 * op.channels + index]}};
}

DEVICE float advance_channel(running_channel &channel, float input)
{
    float *recent = channel.recent;
    const float output = convolve_taps(channel.kernel, recent[0], recent[1], recent[2], input);
    recent[0] = recent[1], recent[1] = recent[2], recent[2] = input;
    return output;
}

DEVICE void store_history(const convolve_op &op, float *history, const running_channel &channel)
{
#pragma unroll
    for (int row = 0; row < CONVOLVE_RUN_TAPS - 1; row++)
        history[row * op.channels + channel.index] = channel.recent[row];
}
