#include "device/cpu/simd/f32_product.h"
#include "device/cpu/simd/q8_product.h"
#include "device/cpu/simd/rows.h"

const struct cpu_kernels cpu_avx512_kernels = {q8_product, f32_window, f32_chunk, quantize, silu_product};
