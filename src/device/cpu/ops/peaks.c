#include "device/peaks.h"
#include "base/numbers.h"
#include "device/cpu/ops/ops.h"

/* An item is one block of one row. */
static void find_peak(const struct job *job, int item, float *scratch)
{
    (void)scratch;
    const struct peaks_op *op = job->op;
    const int blocks = DIVIDE_UP(op->count, PEAK_BLOCK), block = item % blocks;
    const float *logits = op->logits + (size_t)(item / blocks) * op->count;
    const float value = peak_of_block(logits, op->count, block);
    op->peaks[item] = (struct peak){value, first_with_value(logits, op->count, block, value)};
}

void cpu_peaks(struct device *device, const struct step *step, const struct peaks_op *op)
{
    cpu_share(device, step, op, (struct work){find_peak, step->rows * DIVIDE_UP(op->count, PEAK_BLOCK), PEAK_BLOCK, 0});
}
