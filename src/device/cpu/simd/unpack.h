/* The quantised types, a span of a tile at a time. Each unpacker is format/quant.c's with a row in each lane and four
 * codes in each word. Loops are unrolled so that every offset and shift is a constant. */
#pragma once

#include "device/cpu/simd/tile.h"
#include "format/codebooks.h"

#define GROUP_WORDS (GROUP_VALUES / 4)
#define MAX_SPAN_BYTES (SPAN_GROUPS * sizeof(struct block_q8_0))

/* struct quant_group in lanes. Types with blocks of 256 keep `scale` and `minimum` in their first group alone, and
 * only they have sub-scales. */
struct lane_group {
    words codes[GROUP_WORDS];     /* plus the type's bias */
    words sub_scales, sub_minima; /* an int16 for each half */
    floats scale, minimum;
};

/* Unpacks the first `count` groups of a span that tile_read has read. */
typedef void unpack_fn(const words *restrict raw, int count, struct lane_group *restrict groups);

#define EACH_GROUP(g, count) \
    EACH (g, SPAN_GROUPS)    \
        if (g < (count))

/* Where a field of the span's block number `index` lies. */
#define AT(block, index, field) ((int)((index) * sizeof(struct block) + offsetof(struct block, field)))

/* `count` bits, from bit `first` of the bytes at `offset`. */
INLINE words bits_at(const words *raw, int offset, int first, int count)
{
    const int word = (8 * offset + first) / 32, shift = (8 * offset + first) % 32;
    words value = raw[word] >> shift;
    if (shift + count > 32)
        value |= raw[word + 1] << (32 - shift);
    return value & (UINT32_MAX >> (32 - count));
}

INLINE words word_at(const words *raw, int offset)
{
    return bits_at(raw, offset, 0, 32);
}

INLINE floats f16_at(const words *raw, int offset)
{
    return from_f16(bits_at(raw, offset, 0, 16));
}

/* `count` bits from bit `from` of each byte, moved to bit `to`. */
INLINE words byte_fields(words bytes, int from, int count, int to)
{
    return (from > to ? bytes >> (from - to) : bytes << (to - from)) & EACH_BYTE(((1 << count) - 1) << to);
}

/* Word w of a group whose 16 bytes hold the low nibbles, then the high ones. */
INLINE words nibbles_at(const words *raw, int offset, int w)
{
    return byte_fields(word_at(raw, offset + w % 4 * 4), w / 4 * 4, 4, 0);
}

/* Word w of a K-quant's group g, whose fields share their bytes with other groups; moved to bit `to`. */
INLINE words plane_at(const words *raw, int offset, int width, int g, int w, int to)
{
    return byte_fields(word_at(raw, offset + g * width / 8 * GROUP_VALUES + 4 * w), g * width % 8, width, to);
}

/* Chooses word w of a group by the group's 32 flags, which are the bytes at `offset`. */
INLINE words choose_by_flags(const words *raw, int offset, int w, words set, words clear)
{
    static const uint32_t first_bytes[4] = {EACH_BYTE(0), EACH_BYTE(4), EACH_BYTE(8), EACH_BYTE(12)};
    const int byte = offset + w / 2;
    const words flags = pick_bytes(raw[byte / 4], repeat_quad(first_bytes) + EACH_BYTE(byte % 4));
    return choose_bytes(flags, splat(0x08040201U << w % 2 * 4), set, clear);
}

INLINE words look_up(const int8_t levels[16], int bias, words indices)
{
    return pick_bytes((words)((octets)repeat_quad(levels) + (uint8_t)bias), indices);
}

INLINE words pair(words low, words high)
{
    return (low & 0xffff) | high << 16;
}

INLINE words both(words value)
{
    return pair(value, value);
}

/* The I-quants store n for a sub-scale of 2n + 1. */
INLINE words odd_pair(words low, words high)
{
    return low << 1 | high << 17 | 0x10001;
}

/* Swaps the bits under `mask` with those `distance` above them. */
INLINE words swap_bits(words value, uint32_t mask, int distance)
{
    const words difference = (value ^ value >> distance) & mask;
    return value ^ difference ^ difference << distance;
}

static void unpack_q2_0(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q2_0, g / 2, scale));
        EACH (h, 2) {
            /* Transposes 4 x 4 fields, so that neighbours lie in neighbouring bytes. */
            const words fields = word_at(raw, AT(block_q2_0, g / 2, codes) + g % 2 * 8 + 4 * h);
            const words planes = swap_bits(swap_bits(fields, 0x00cc00cc, 6), 0x0000f0f0, 12);
            EACH (w, 4)
                groups[g].codes[4 * h + w] = byte_fields(planes, 2 * w, 2, 0);
        }
    }
}

static void unpack_q4_0(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q4_0, g, scale));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = nibbles_at(raw, AT(block_q4_0, g, codes), w);
    }
}

static void unpack_q4_1(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q4_1, g, scale));
        groups[g].minimum = f16_at(raw, AT(block_q4_1, g, minimum));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = nibbles_at(raw, AT(block_q4_1, g, codes), w);
    }
}

INLINE void unpack_five_bits(const words *raw, int codes, int high_bits, struct lane_group *group)
{
    EACH (w, GROUP_WORDS) {
        const words low = nibbles_at(raw, codes, w);
        group->codes[w] = choose_by_flags(raw, high_bits, w, (words)((octets)low + 16), low);
    }
}

static void unpack_q5_0(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q5_0, g, scale));
        unpack_five_bits(raw, AT(block_q5_0, g, codes), AT(block_q5_0, g, high_bits), &groups[g]);
    }
}

static void unpack_q5_1(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q5_1, g, scale));
        groups[g].minimum = f16_at(raw, AT(block_q5_1, g, minimum));
        unpack_five_bits(raw, AT(block_q5_1, g, codes), AT(block_q5_1, g, high_bits), &groups[g]);
    }
}

static void unpack_q8_0(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q8_0, g, scale));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = word_at(raw, AT(block_q8_0, g, codes) + 4 * w) ^ EACH_BYTE(WIDE_BIAS);
    }
}

static void unpack_iq4_nl(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        groups[g].scale = f16_at(raw, AT(block_q4_0, g, scale));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = look_up(iq4_levels, WIDE_BIAS, nibbles_at(raw, AT(block_q4_0, g, codes), w));
    }
}

#define MXFP4_BIAS 12

static void unpack_mxfp4(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    EACH_GROUP (g, count) {
        const words exponent = bits_at(raw, AT(block_mxfp4, g, exponent), 0, 8);
        const words subnormal = (words)((integers)exponent < 2);
        groups[g].scale = (floats)((subnormal & (exponent + 1) << 21) | (~subnormal & (exponent - 1) << 23));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = look_up(mxfp4_levels, MXFP4_BIAS, nibbles_at(raw, AT(block_mxfp4, g, codes), w));
    }
}

static void unpack_q2_k(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_q2_k, 0, scale));
    groups->minimum = -f16_at(raw, AT(block_q2_k, 0, minimum));
    EACH_GROUP (g, count) {
        const int scales = AT(block_q2_k, 0, sub_scales) + 2 * g;
        const words halves = pair(bits_at(raw, scales, 0, 8), bits_at(raw, scales, 8, 8));
        groups[g].sub_scales = byte_fields(halves, 0, 4, 0);
        groups[g].sub_minima = byte_fields(halves, 4, 4, 0);
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = plane_at(raw, AT(block_q2_k, 0, codes), 2, g, w, 0);
    }
}

INLINE words q3_k_sub_scale(const words *raw, int half)
{
    const words low = bits_at(raw, AT(block_q3_k, 0, sub_scales) + half % 8, half / 8 * 4, 4);
    return (low | bits_at(raw, AT(block_q3_k, 0, sub_scales_high) + half % 4, half / 4 * 2, 2) << 4) - 32;
}

static void unpack_q3_k(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_q3_k, 0, scale));
    EACH_GROUP (g, count) {
        groups[g].sub_scales = pair(q3_k_sub_scale(raw, 2 * g), q3_k_sub_scale(raw, 2 * g + 1));
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = plane_at(raw, AT(block_q3_k, 0, codes), 2, g, w, 0) |
                                 plane_at(raw, AT(block_q3_k, 0, high_bits), 1, g, w, 2);
    }
}

/* Q4_K and Q5_K start alike. */
INLINE void unpack_k_scales(const words *raw, struct lane_group *groups)
{
    const words *packed = raw + AT(block_q4_k, 0, sub_scales) / 4;
    const words scales[2] = {byte_fields(packed[0], 0, 6, 0),
                             byte_fields(packed[2], 0, 4, 0) | byte_fields(packed[0], 6, 2, 4)};
    const words minima[2] = {byte_fields(packed[1], 0, 6, 0),
                             byte_fields(packed[2], 4, 4, 0) | byte_fields(packed[1], 6, 2, 4)};
    groups->scale = f16_at(raw, AT(block_q4_k, 0, scale));
    groups->minimum = -f16_at(raw, AT(block_q4_k, 0, minimum));
    EACH (g, SPAN_GROUPS) {
        groups[g].sub_scales = both(bits_at(scales, g, 0, 8));
        groups[g].sub_minima = both(bits_at(minima, g, 0, 8));
    }
}

static void unpack_q4_k(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    unpack_k_scales(raw, groups);
    EACH_GROUP (g, count)
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = plane_at(raw, AT(block_q4_k, 0, codes), 4, g, w, 0);
}

static void unpack_q5_k(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    unpack_k_scales(raw, groups);
    EACH_GROUP (g, count)
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] = plane_at(raw, AT(block_q5_k, 0, codes), 4, g, w, 0) |
                                 plane_at(raw, AT(block_q5_k, 0, high_bits), 1, g, w, 4);
}

static void unpack_q6_k(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_q6_k, 0, scale));
    EACH_GROUP (g, count) {
        const int scales = AT(block_q6_k, 0, sub_scales) + 2 * g, low = g / 4 * 64 + g % 2 * 32;
        groups[g].sub_scales = pair((bits_at(raw, scales, 0, 8) ^ 128) - 128, (bits_at(raw, scales, 8, 8) ^ 128) - 128);
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] =
                byte_fields(word_at(raw, AT(block_q6_k, 0, codes) + low + 4 * w), g % 4 / 2 * 4, 4, 0) |
                plane_at(raw, AT(block_q6_k, 0, high_bits), 2, g, w, 4);
    }
}

static void unpack_iq4_xs(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq4_xs, 0, scale));
    EACH_GROUP (g, count) {
        const words high = bits_at(raw, AT(block_iq4_xs, 0, sub_scales_high), 2 * g, 2);
        groups[g].sub_scales = both((bits_at(raw, AT(block_iq4_xs, 0, sub_scales), 4 * g, 4) | high << 4) - 32);
        EACH (w, GROUP_WORDS)
            groups[g].codes[w] =
                look_up(iq4_levels, WIDE_BIAS, nibbles_at(raw, AT(block_iq4_xs, 0, codes) + 16 * g, w));
    }
}

#define IQ1_BIAS 9

/* Eight codes 8T +- 1, where `negative` is 0 or 1. */
INLINE void unpack_iq1_entry(words index, words negative, words codes[2])
{
    words entry[2];
    gather_pairs(iq1_grid, index, entry);
    EACH (w, 2)
        codes[w] = (words)((octets)entry[w] + 1) << 3 | ((negative - 1) & EACH_BYTE(2));
}

static void unpack_iq1_s(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq1_s, 0, scale)) * 0.125F;
    EACH_GROUP (g, count) {
        const int word = AT(block_iq1_s, 0, groups) + 2 * g;
        groups[g].sub_scales = odd_pair(bits_at(raw, word, 12, 3), bits_at(raw, word, 12, 3));
        EACH (e, 4)
            unpack_iq1_entry(bits_at(raw, AT(block_iq1_s, 0, indices) + 4 * g + e, 0, 8) | bits_at(raw, word, 3 * e, 3)
                                                                                               << 8,
                             bits_at(raw, word, 15, 1), groups[g].codes + 2 * e);
    }
}

static void unpack_iq1_m(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    const int scales = AT(block_iq1_m, 0, sub_scales);
    words scale = {0};
    EACH (i, 4)
        scale |= bits_at(raw, scales + 2 * i, 12, 4) << 4 * i;
    groups->scale = from_f16(scale) * 0.125F;
    EACH_GROUP (g, count) {
        const int first = g / 2 * 16 + g % 2 * 6, high = AT(block_iq1_m, 0, high_bits) + 2 * g;
        groups[g].sub_scales = odd_pair(bits_at(raw, scales, first, 3), bits_at(raw, scales, first + 3, 3));
        EACH (e, 4)
            unpack_iq1_entry(bits_at(raw, AT(block_iq1_m, 0, indices) + 4 * g + e, 0, 8) | bits_at(raw, high, 4 * e, 3)
                                                                                               << 8,
                             bits_at(raw, high, 4 * e + 3, 1), groups[g].codes + 2 * e);
    }
}

/* Above the largest magnitude of IQ2 and IQ3_XXS, and of IQ3_S. */
#define GRID_BIAS 64
#define IQ3_S_BIAS 16

/* Gives a group's magnitudes the 32 signs at `offset`. */
INLINE void store_signed(const words magnitudes[GROUP_WORDS], const words *raw, int offset, uint8_t bias,
                         struct lane_group *group)
{
    EACH (w, GROUP_WORDS)
        group->codes[w] = choose_by_flags(raw, offset, w, (words)(bias - (octets)magnitudes[w]),
                                          (words)(bias + (octets)magnitudes[w]));
}

/* The same with 4 x 7 signs, `stride` bits apart. Each eighth sign makes the count of negatives even. */
INLINE void store_evenly_signed(const words magnitudes[GROUP_WORDS], const words *raw, int offset, int first,
                                int stride, struct lane_group *group)
{
    words signs = {0};
    EACH (e, 4)
        signs |= bits_at(raw, offset, first + stride * e, 7) << 8 * e;
    words parity = signs ^ signs << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    signs |= parity & EACH_BYTE(0x80);
    store_signed(magnitudes, &signs, 0, GRID_BIAS, group);
}

static void unpack_iq2_xxs(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq2_xxs, 0, scale)) * 0.125F;
    EACH_GROUP (g, count) {
        const int indices = AT(block_iq2_xxs, 0, groups) + 8 * g, signs = indices + 4;
        words magnitudes[GROUP_WORDS];
        EACH (e, 4)
            gather_pairs(iq2_xxs_grid, bits_at(raw, indices + e, 0, 8), magnitudes + 2 * e);
        store_evenly_signed(magnitudes, raw, signs, 0, 7, &groups[g]);
        groups[g].sub_scales = odd_pair(bits_at(raw, signs, 28, 4), bits_at(raw, signs, 28, 4));
    }
}

static void unpack_iq2_xs(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq2_xs, 0, scale)) * 0.125F;
    EACH_GROUP (g, count) {
        const int entries = AT(block_iq2_xs, 0, entries) + 8 * g, scales = AT(block_iq2_xs, 0, sub_scales) + g;
        words magnitudes[GROUP_WORDS];
        EACH (e, 4)
            gather_pairs(iq2_xs_grid, bits_at(raw, entries + 2 * e, 0, 9), magnitudes + 2 * e);
        store_evenly_signed(magnitudes, raw, entries, 9, 16, &groups[g]);
        groups[g].sub_scales = odd_pair(bits_at(raw, scales, 0, 4), bits_at(raw, scales, 4, 4));
    }
}

static void unpack_iq2_s(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq2_s, 0, scale)) * 0.125F;
    EACH_GROUP (g, count) {
        const int scales = AT(block_iq2_s, 0, sub_scales) + g;
        words magnitudes[GROUP_WORDS];
        EACH (e, 4) {
            const words low = bits_at(raw, AT(block_iq2_s, 0, indices) + 4 * g + e, 0, 8);
            const words high = bits_at(raw, AT(block_iq2_s, 0, high_bits) + g, 2 * e, 2);
            gather_pairs(iq2_s_grid, low | high << 8, magnitudes + 2 * e);
        }
        store_signed(magnitudes, raw, AT(block_iq2_s, 0, signs) + 4 * g, GRID_BIAS, &groups[g]);
        groups[g].sub_scales = odd_pair(bits_at(raw, scales, 0, 4), bits_at(raw, scales, 4, 4));
    }
}

static void unpack_iq3_xxs(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq3_xxs, 0, scale)) * 0.25F;
    EACH_GROUP (g, count) {
        const int signs = AT(block_iq3_xxs, 0, signs) + 4 * g;
        words magnitudes[GROUP_WORDS];
        EACH (w, GROUP_WORDS)
            magnitudes[w] = gather(iq3_xxs_grid, bits_at(raw, AT(block_iq3_xxs, 0, indices) + 8 * g + w, 0, 8));
        store_evenly_signed(magnitudes, raw, signs, 0, 7, &groups[g]);
        groups[g].sub_scales = odd_pair(bits_at(raw, signs, 28, 4), bits_at(raw, signs, 28, 4));
    }
}

static void unpack_iq3_s(const words *restrict raw, int count, struct lane_group *restrict groups)
{
    groups->scale = f16_at(raw, AT(block_iq3_s, 0, scale));
    EACH_GROUP (g, count) {
        const words sub_scale = bits_at(raw, AT(block_iq3_s, 0, sub_scales), 4 * g, 4);
        words magnitudes[GROUP_WORDS];
        EACH (w, GROUP_WORDS) {
            const words low = bits_at(raw, AT(block_iq3_s, 0, indices) + 8 * g + w, 0, 8);
            magnitudes[w] = gather(iq3_s_grid, low | bits_at(raw, AT(block_iq3_s, 0, high_bits) + g, w, 1) << 8);
        }
        store_signed(magnitudes, raw, AT(block_iq3_s, 0, signs) + 4 * g, IQ3_S_BIAS, &groups[g]);
        groups[g].sub_scales = odd_pair(sub_scale, sub_scale);
    }
}

/* What multiplies a type's codes. */
enum scaling {
    GROUP_SCALES,     /* a float for each group */
    GROUP_SUB_SCALES, /* a float for the span, and an integer for each group */
    HALF_SUB_SCALES,  /* likewise, but for each half of a group */
};

/* A type has either a bias or minima. */
static const struct lane_type {
    unpack_fn *unpack;
    enum scaling scaling;
    enum code_range range;
    int bias;
} lane_types[QUANT_ID_LIMIT] = {
    [QUANT_Q2_0] = {unpack_q2_0, GROUP_SCALES, CODES_NARROW, 1},
    [QUANT_Q4_0] = {unpack_q4_0, GROUP_SCALES, CODES_NARROW, 8},
    [QUANT_Q4_1] = {unpack_q4_1, GROUP_SCALES, CODES_NARROW, 0},
    [QUANT_Q5_0] = {unpack_q5_0, GROUP_SCALES, CODES_NARROW, 16},
    [QUANT_Q5_1] = {unpack_q5_1, GROUP_SCALES, CODES_NARROW, 0},
    [QUANT_Q8_0] = {unpack_q8_0, GROUP_SCALES, CODES_WIDE, WIDE_BIAS},
    [QUANT_IQ4_NL] = {unpack_iq4_nl, GROUP_SCALES, CODES_WIDE, WIDE_BIAS},
    [QUANT_MXFP4] = {unpack_mxfp4, GROUP_SCALES, CODES_NARROW, MXFP4_BIAS},
    [QUANT_Q2_K] = {unpack_q2_k, HALF_SUB_SCALES, CODES_NARROW, 0},
    [QUANT_Q3_K] = {unpack_q3_k, HALF_SUB_SCALES, CODES_NARROW, 4},
    [QUANT_Q4_K] = {unpack_q4_k, GROUP_SUB_SCALES, CODES_NARROW, 0},
    [QUANT_Q5_K] = {unpack_q5_k, GROUP_SUB_SCALES, CODES_NARROW, 0},
    [QUANT_Q6_K] = {unpack_q6_k, HALF_SUB_SCALES, CODES_MEDIUM, 32},
    [QUANT_IQ4_XS] = {unpack_iq4_xs, GROUP_SUB_SCALES, CODES_WIDE, WIDE_BIAS},
    [QUANT_IQ1_S] = {unpack_iq1_s, GROUP_SUB_SCALES, CODES_NARROW, IQ1_BIAS},
    [QUANT_IQ1_M] = {unpack_iq1_m, HALF_SUB_SCALES, CODES_NARROW, IQ1_BIAS},
    [QUANT_IQ2_XXS] = {unpack_iq2_xxs, GROUP_SUB_SCALES, CODES_MEDIUM, GRID_BIAS},
    [QUANT_IQ2_XS] = {unpack_iq2_xs, HALF_SUB_SCALES, CODES_MEDIUM, GRID_BIAS},
    [QUANT_IQ2_S] = {unpack_iq2_s, HALF_SUB_SCALES, CODES_MEDIUM, GRID_BIAS},
    [QUANT_IQ3_XXS] = {unpack_iq3_xxs, GROUP_SUB_SCALES, CODES_MEDIUM, GRID_BIAS},
    [QUANT_IQ3_S] = {unpack_iq3_s, GROUP_SUB_SCALES, CODES_NARROW, IQ3_S_BIAS},
};

/* A span of a tile, unpacked. */
struct lane_span {
    struct lane_group groups[SPAN_GROUPS];
    int group_count;
    int bias;
    bool has_minima;
};

/* Reads a quantised matrix span by span. */
struct span_reader {
    const struct lane_type *type;
    size_t span_bytes, row_bytes;
    int row_groups;
};

INLINE struct span_reader span_reader_start(const struct matrix *weights, struct lane_span *span)
{
    const struct lane_type *type = &lane_types[weights->type];
    span->bias = type->bias;
    span->has_minima = quant_traits(weights->type)->has_minima;
    return (struct span_reader){type, quant_row_bytes(weights->type, SPAN_VALUES),
                                quant_row_bytes(weights->type, weights->cols), weights->cols / GROUP_VALUES};
}

INLINE void read_span(const struct span_reader *reader, struct tile *tile, int s, struct lane_span *span)
{
    words raw[MAX_SPAN_BYTES / 4];
    const size_t offset = s * reader->span_bytes;
    span->group_count = MIN(SPAN_GROUPS, reader->row_groups - s * SPAN_GROUPS);
    tile_read(tile, offset, MIN(reader->span_bytes, reader->row_bytes - offset), raw);
    reader->type->unpack(raw, span->group_count, span->groups);
}
