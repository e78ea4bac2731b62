#include "device/cpu/kernels.h"

#include <cpuid.h>

#include "device/cpu/tiers.h"

const char *cpu_tier_name(enum cpu_tier tier)
{
    static const char *const names[CPU_TIER_COUNT] = {"reference", "avx2", "avx512"};
    return names[tier];
}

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

bool cpu_tier_parse(const char *name, enum cpu_tier *tier, struct error *err)
{
    const enum cpu_tier best = cpu_best_tier();
    *tier = best;
    if (!name)
        return true;
    for (enum cpu_tier candidate = CPU_REFERENCE; candidate < CPU_TIER_COUNT; candidate++) {
        if (strcmp(name, cpu_tier_name(candidate)) != 0)
            continue;
        if (candidate > best)
            return error_set(err, ERROR_USAGE, "this CPU lacks the instructions of the %s tier; use %s", name,
                             cpu_tier_name(best));
        *tier = candidate;
        return true;
    }
    return error_set(err, ERROR_USAGE, "unknown CPU tier '%s'; use reference, avx2 or avx512", name);
}

void cpu_kernels_init(struct cpu_kernels *kernels, enum cpu_tier tier)
{
    static const struct cpu_kernels *const tiers[CPU_TIER_COUNT] = {&cpu_reference_kernels, &cpu_avx2_kernels,
                                                                    &cpu_avx512_kernels};
    *kernels = *tiers[tier];
}
