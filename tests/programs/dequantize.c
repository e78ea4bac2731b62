/* Converts the blocks of one GGUF type to f32. It ends with 2 for a type that Strata does not support.
 *     dequantize TYPE_ID < blocks > values */
#include <stdio.h>
#include <stdlib.h>

#include "format/quant.h"

#define MOST_BLOCK_VALUES 256

int main(int count, char **words)
{
    if (count != 2) {
        fputs("usage: dequantize TYPE_ID < blocks > values\n", stderr);
        return 1;
    }
    const uint32_t type = (uint32_t)strtoul(words[1], NULL, 10);
    const struct quant_traits *traits = quant_traits(type);
    if (!traits)
        return 2;
    float block[MOST_BLOCK_VALUES], values[MOST_BLOCK_VALUES];
    while (fread(block, (size_t)traits->block_bytes, 1, stdin) == 1) {
        quant_dequantize(type, block, (size_t)traits->block_values, values);
        fwrite(values, sizeof *values, (size_t)traits->block_values, stdout);
    }
    return 0;
}
