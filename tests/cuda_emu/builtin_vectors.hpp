/* CUDA's vector types, with the alignment that the hardware demands of them. */
#pragma once

template <typename T> struct alignas(2 * sizeof(T)) emu_vector2 {
    T x, y;
};

template <typename T> struct alignas(4 * sizeof(T)) emu_vector4 {
    T x, y, z, w;
};

using uint2 = emu_vector2<unsigned>;
using uint4 = emu_vector4<unsigned>;
using float2 = emu_vector2<float>;
using float4 = emu_vector4<float>;

inline uint2 make_uint2(unsigned x, unsigned y)
{
    return {x, y};
}

inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w)
{
    return {x, y, z, w};
}

inline float2 make_float2(float x, float y)
{
    return {x, y};
}

inline float4 make_float4(float x, float y, float z, float w)
{
    return {x, y, z, w};
}
