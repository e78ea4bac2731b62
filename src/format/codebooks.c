#include "format/codebooks.h"

#include "format/quant_types.h"

#define CODEBOOK
#include "format/codebook_tables.h"

const int8_t iq4_levels[16] = {IQ4_LEVELS};
const int8_t mxfp4_levels[16] = {MXFP4_LEVELS};
