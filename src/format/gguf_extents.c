#include "format/gguf_extents.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"

static int compare_offsets(const void *left, const void *right)
{
    const struct gguf_extent *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return a->tensor < b->tensor ? -1 : a->tensor > b->tensor;
}

/* Forks of llama.cpp give Q2_0's id to blocks of other lengths, and only a tensor's room tells them apart.
 * Returns that length, or 0. */
static int foreign_q2_0_block(const struct gguf_tensor *tensor, uint64_t room, size_t alignment)
{
    enum { SCALE_BYTES = 2, VALUES_PER_BYTE = 4 };
    static const int lengths[] = {32, 128, 256};
    if (tensor->type != QUANT_Q2_0 || room == tensor->bytes || room == ROUND_UP(tensor->bytes, alignment))
        return 0;
    const struct quant_traits *own = quant_traits(QUANT_Q2_0);
    const size_t values = tensor->bytes / own->block_bytes * own->block_values;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const size_t bytes = values / lengths[i] * SCALE_BYTES + values / VALUES_PER_BYTE;
        if (tensor->shape[0] % lengths[i] == 0 && (room == bytes || room == ROUND_UP(bytes, alignment)))
            return lengths[i];
    }
    return 0;
}

bool gguf_check_extents(struct gguf_extent *extents, size_t count, size_t alignment, size_t data_bytes,
                        struct error *err)
{
    qsort(extents, count, sizeof *extents, compare_offsets);
    for (size_t i = 0; i < count; i++) {
        const struct gguf_tensor *tensor = extents[i].tensor;
        const bool is_last = i + 1 == count;
        const uint64_t end = is_last ? MAX(data_bytes, extents[i].offset) : extents[i + 1].offset;
        const uint64_t room = end - extents[i].offset;
        const int block = foreign_q2_0_block(tensor, room, alignment);
        if (block)
            return error_set(err, ERROR_BAD_MODEL,
                             "tensor %s is Q2_0 in blocks of %d values, as a fork of llama.cpp writes it, but Strata "
                             "reads blocks of %d; choose a file with those blocks, or of another type",
                             tensor->name, block, quant_traits(QUANT_Q2_0)->block_values);
        if (!is_last && room < tensor->bytes)
            return error_set(err, ERROR_BAD_MODEL,
                             "tensors %s and %s overlap: the first needs %zu bytes as %s, but the second begins after "
                             "%" PRIu64 GGUF_MISWRITTEN,
                             tensor->name, extents[i + 1].tensor->name, tensor->bytes, quant_traits(tensor->type)->name,
                             room);
    }
    return true;
}
