/* Checks that the tensors of one GGUF file have the room that their types call for. */
#pragma once

#include "format/gguf.h"

/* Ends the message for a file that is as its writer made it, which another download would not change. */
#define GGUF_MISWRITTEN "; the program that wrote the file is at fault, so use another GGUF of this model"

struct gguf_extent {
    const struct gguf_tensor *tensor;
    uint64_t offset; /* from the start of the data; at most INT64_MAX */
};

/* Sorts `extents`. `data_bytes` is what the file has after its table, which may be too little. */
bool gguf_check_extents(struct gguf_extent *extents, size_t count, size_t alignment, size_t data_bytes,
                        struct error *err);
