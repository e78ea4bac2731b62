#include "device/cuda/kernels/intrinsics.cuh"
#include "device/timeline.h"

KERNEL(mark_time, 32, mark_op op)
{
    timeline_turn(op.timeline, op.part, nanoseconds());
}
