#include "device/cpu/x86/tiers.h"

#include <cpuid.h>

const struct tier_tables cpu_tiers[CPU_TIER_COUNT] = {
    [CPU_REFERENCE] = {&cpu_reference_kernels, &cpu_reference_loops},
    [CPU_AVX2] = {&cpu_avx2_kernels, &cpu_avx2_loops},
    [CPU_AVX512] = {&cpu_avx512_kernels, &cpu_avx512_loops},
};

/* Not every compiler's __builtin_cpu_supports knows this one. */
static bool has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

enum cpu_tier cpu_best_tier(void)
{
    const bool avx2 =
        __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2") && has_f16c();
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                        __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi") &&
                        __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg") &&
                        __builtin_cpu_supports("gfni");
    if (!avx2)
        return CPU_REFERENCE;
    return avx512 ? CPU_AVX512 : CPU_AVX2;
}
