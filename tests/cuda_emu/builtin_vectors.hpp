/* CUDA's vector types, with the alignment that the hardware demands of them. */
#pragma once

template <typename T> struct alignas(2 * sizeof(T)) emu_vector2 {
    T x, y;
};

template <typename T> struct alignas(4 * sizeof(T)) emu_vector4 {
    T x, y, z, w;
};

using char4 = emu_vector4<signed char>;
using uchar4 = emu_vector4<unsigned char>;
using short2 = emu_vector2<short>;
using short4 = emu_vector4<short>;
using ushort2 = emu_vector2<unsigned short>;
using ushort4 = emu_vector4<unsigned short>;
using int2 = emu_vector2<int>;
using int4 = emu_vector4<int>;
using uint2 = emu_vector2<unsigned>;
using uint4 = emu_vector4<unsigned>;
using float2 = emu_vector2<float>;
using float4 = emu_vector4<float>;

inline int2 make_int2(int x, int y)
{
    return {x, y};
}

inline int4 make_int4(int x, int y, int z, int w)
{
    return {x, y, z, w};
}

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
