/* The fixed tables that the codes of the I-quants and of MXFP4 point into. */
#pragma once

#include <stdint.h>

/* An entry is 8 or 4 int8 values, the first in the lowest byte. IQ1_S and IQ1_M share theirs. */
extern const uint64_t iq2_xxs_grid[256], iq2_xs_grid[512], iq2_s_grid[1024], iq1_grid[2048];
extern const uint32_t iq3_xxs_grid[256], iq3_s_grid[512];

extern const int8_t iq4_levels[16], mxfp4_levels[16];
