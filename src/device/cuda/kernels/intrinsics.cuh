/* Everything that kernels need beyond C++ and CUDA's built-in functions. All inline PTX is here, so the tests' stand-in
 * for the driver replaces this one file. Warp functions are called by all 32 lanes together. */
#pragma once

#include <stdint.h>

#define DEVICE static __device__ __forceinline__

/* From sm_90 on, a kernel of the main queue may start once every block of the one before it has called release_next or
 * ended. Until await_previous it must write nothing that earlier kernels use, and read nothing that they may still
 * write. At least one of its blocks must call that, so that kernels end in order. */
DEVICE void release_next()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE void await_previous()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* As an EARLY_KERNEL's bound on threads: it may use all the registers that so many leave it. */
#define REGISTERS_FOR(threads) threads, 1

/* A kernel's argument lies in constant memory, where each line misses the cache at its first use. This asks for them
 * all at once, and before the kernel waits. */
template <typename Argument> DEVICE void touch_argument(const Argument &value)
{
    constexpr int line_words = 16;
    uint32_t any = 0;
#pragma unroll
    for (int i = line_words; i < (int)(sizeof value / sizeof(uint32_t)); i += line_words)
        any ^= ((const uint32_t *)&value)[i];
    if (any == UINT32_MAX) /* A harmless use, without which the loads would be dropped. */
        __nanosleep(0);
}

template <typename Argument> Argument argument_of(void (*)(const Argument &));

/* Defines a kernel of one argument, run by blocks of at most `threads`, that calls those two itself. */
#define EARLY_KERNEL(name, threads, argument)                                                   \
    DEVICE void name##_body(argument);                                                          \
    extern "C" __global__ void __launch_bounds__(threads)                                       \
        name(const __grid_constant__ decltype(argument_of((void (*)(argument)) nullptr)) value) \
    {                                                                                           \
        touch_argument(value);                                                                  \
        name##_body(value);                                                                     \
    }                                                                                           \
    DEVICE void name##_body(argument)

/* The same for a kernel that begins only when all earlier ones have ended. */
#define KERNEL(name, threads, argument)                                                         \
    DEVICE void name##_in_order(argument);                                                      \
    EARLY_KERNEL(name, threads, const decltype(argument_of((void (*)(argument)) nullptr)) &own) \
    {                                                                                           \
        release_next();                                                                         \
        await_previous();                                                                       \
        name##_in_order(own);                                                                   \
    }                                                                                           \
    DEVICE void name##_in_order(argument)

/* The launch's dynamic shared memory, 16-byte aligned. */
DEVICE uint8_t *dynamic_shared()
{
    extern __shared__ __align__(16) uint8_t memory[];
    return memory;
}

/* threadIdx.x % 32, read anew. What a loop derives from it is not hoisted, to sit in registers that it cannot spare. */
DEVICE uint32_t read_lane()
{
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

DEVICE float widen_f16(uint16_t half)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

DEVICE uint16_t narrow_f16(float value)
{
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

DEVICE uint32_t narrow_f16_pair(float low, float high)
{
#if __CUDA_ARCH__ >= 800
    uint32_t pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return narrow_f16(low) | (uint32_t)narrow_f16(high) << 16;
#endif
}

/* (value - zero) * scale for both values, in f16. */
DEVICE uint32_t scale_f16_pair(uint32_t pair, uint16_t zero, uint16_t scale)
{
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(zero * 0x10001U));
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(scale * 0x10001U));
    return pair;
}

/* The same, except that values beyond the range of f16 become its limits. A NaN stays one. */
DEVICE uint32_t saturate_f16_pair(float low, float high)
{
#if __CUDA_ARCH__ >= 800
    uint32_t pair = narrow_f16_pair(low, high);
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0xfbfffbff));
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x7bff7bff));
    return pair;
#else
    const auto clamp = [](float value) { return fabsf(value) > 65504.0F ? copysignf(65504.0F, value) : value; };
    return narrow_f16_pair(clamp(low), clamp(high));
#endif
}

/* PTX's prmt: unlike __byte_perm, a selector's top bit spreads the sign of the chosen byte. */
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors)
{
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
    return bytes;
}

/* The tensor-core products c += a * b, with PTX's fragment layouts. sm_75 builds them from its smaller tiles. */

/* m16n8k16, int8 */
DEVICE void mma_int8_k16(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a0), "r"(a1), "r"(b));
#else
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a0), "r"(b));
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(c[2]), "+r"(c[3])
        : "r"(a1), "r"(b));
#endif
}

/* m16n8k32, int8 */
DEVICE void mma_int8_k32(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    mma_int8_k16(c, a[0], a[1], b0);
    mma_int8_k16(c, a[2], a[3], b1);
#endif
}

/* m16n8k16, f16 with f32 sums */
DEVICE void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

/* ldmatrix.x4: lane l names the 16 bytes of shared memory that are row l % 8 of tile l / 8. */
DEVICE void load_tiles(uint32_t (&tiles)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
}

DEVICE void load_tiles_transposed(uint32_t (&tiles)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(tiles[0]), "=r"(tiles[1]), "=r"(tiles[2]), "=r"(tiles[3])
                 : "r"((uint32_t)__cvta_generic_to_shared(row))
                 : "memory");
}

/* Starts a copy of 16 aligned bytes from global to shared memory. */
DEVICE void copy_async(void *shared, const void *global)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global)
                 : "memory");
#else
    *(uint4 *)shared = *(const uint4 *)global;
#endif
}

/* The same for weights that a step reads once. L2 gives them up first, and so keeps the kernels' code and their small
 * inputs from layer to layer. */
DEVICE void copy_async_once(void *shared, const void *global)
{
#if __CUDA_ARCH__ >= 800
    /* Up to CUDA 13.3, ptxas writes an illegal instruction if it can split this address into a sum with a uniform
     * register. */
    const uint32_t unsplit = min((uint32_t)__cvta_generic_to_shared(shared), (uint32_t)INT32_MAX);
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(unsplit), "l"(global), "l"(policy)
                 : "memory");
#else
    *(uint4 *)shared = __ldcs((const uint4 *)global);
#endif
}

/* A copy through L1, for bytes that the multiprocessor's other blocks want too. */
DEVICE void copy_async_cached(void *shared, const void *global)
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"((uint32_t)__cvta_generic_to_shared(shared)),
                 "l"(global)
                 : "memory");
#else
    copy_async(shared, global);
#endif
}

/* Waits for this thread's copies. Other threads see them after a barrier. */
DEVICE void await_copies()
{
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#else
    asm volatile("" ::: "memory");
#endif
}

/* Asks L2 for the bytes around an address in global memory. */
DEVICE void prefetch(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/* The same for a range, by the whole block. */
DEVICE void prefetch_bytes(const uint8_t *global, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    constexpr uint32_t piece = 4096;
    const uint32_t skew = (uintptr_t)global % 16, end = (skew + bytes) / 16 * 16;
    for (uint32_t at = threadIdx.x * piece; at < end; at += blockDim.x * piece)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global - skew + at), "r"(min(piece, end - at)));
#else
    constexpr uint32_t piece = 64;
    for (uint32_t at = threadIdx.x * piece; at < bytes; at += blockDim.x * piece)
        prefetch(global + at);
#endif
}

DEVICE uint64_t nanoseconds()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* Flags in host memory. What was written before a flag is stored can be read after it is loaded. */
DEVICE uint32_t load_flag(const uint32_t *flag)
{
    uint32_t value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
    return value;
}

DEVICE void store_flag(uint32_t *flag, uint32_t value)
{
    asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
}

/* Words in host memory that are their own flags. They say nothing of other memory, and so wait for none. */
DEVICE uint64_t load_word(const uint64_t *word)
{
    uint64_t value;
    asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE void store_word(int32_t *word, int32_t value)
{
    asm volatile("st.relaxed.sys.s32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

/* Every spinning loop calls this once in each iteration. */
DEVICE void spin_pause()
{
    __nanosleep(32);
}
