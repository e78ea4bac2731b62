/* A span_sums_fn for the K-quants. format/quant.c spells out each type. */
#pragma once

#include "device/cpu/x86/avx2/by_row/input.h"

/* Q4_K and Q5_K start alike. */
INLINE struct span_sums sum_k_nibbles(const struct block_q4_k *head, const uint8_t *codes, const uint8_t *high_bits,
                                      const struct arranged_span *input)
{
    /* Each quad gets the sub-scales of its four groups, then their sub-minima. */
    const vec_u32 packed = repeat_quad(head), odd_groups = QUADS(0, 0x10001);
    const vec_u32 low = pick_bytes(packed, QUAD(WIDEN(4, 6), WIDEN(12, 14), WIDEN(8, 10), WIDEN(12, 14)) + odd_groups);
    const vec_u32 high =
        pick_bytes(packed, QUAD(EACH_BYTE(0x80), WIDEN(4, 6), EACH_BYTE(0x80), WIDEN(8, 10)) + odd_groups);
    const vec_u32 both =
        (low >> QUAD(0, 0, 0, 4) & QUAD(0x3f003f, 0x0f000f, 0x3f003f, 0x0f000f)) | byte_fields(high, 6, 2, 4);
    const vec_i16 factors = (vec_i16)pick_bytes(both, QUAD(TWICE(0), TWICE(1), TWICE(2), TWICE(3))) * input->steps;
    struct span_sums sums = {
        .minima = short_products((vec_i16)pick_bytes(both, QUAD(TWICE(4), TWICE(5), TWICE(6), TWICE(7))), input->sums),
        .scales = load_u32(head->scale),
    };
    EACH (k, 4) {
        vec_i16 products = {0};
        EACH (h, 2) {
            vec_u32 values = repeat_quad(codes + 32 * k + 16 * h) >> QUADS(0, 4) & EACH_BYTE(0x0f);
            if (high_bits)
                values |= byte_fields(repeat_quad(high_bits + 16 * h) >> QUADS(0, 1), 2 * k, 1, 4);
            products += byte_products(values, input->codes[2 * k + h]);
        }
        sums.products = add_group(sums.products, products, factors, 2 * k);
    }
    return sums;
}

INLINE struct span_sums sum_q4_k(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_q4_k *block = span;
    return sum_k_nibbles(block, block->codes, NULL, input);
}

INLINE struct span_sums sum_q5_k(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_q5_k *block = span;
    return sum_k_nibbles(span, block->codes, block->high_bits, input);
}

/* A byte for each half, in BY_GROUPS' order. */
INLINE vec_u32 bytes_of_halves(const uint8_t bytes[2 * SPAN_GROUPS])
{
    return (vec_u32)((vec_i16)(repeat_quad(bytes) >> QUADS(0, 8)) & 0xff);
}

/* Adds the products of groups j and j + 4, in BY_PLANES. */
INLINE vec_u32 add_plane(vec_u32 total, const vec_u32 codes[2], vec_i16 factors, int j,
                         const struct arranged_span *input)
{
    const vec_i16 products =
        byte_products(codes[0], input->codes[2 * j]) + byte_products(codes[1], input->codes[2 * j + 1]);
    return add_short_products(
        total, products, (vec_i16)pick_bytes((vec_u32)factors, QUAD(TWICE(j), TWICE(j), TWICE(j + 4), TWICE(j + 4))));
}

INLINE struct span_sums sum_q2_k(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_q2_k *block = span;
    const vec_i16 packed = (vec_i16)bytes_of_halves(block->sub_scales), factors = (packed & 0x0f) * input->steps;
    vec_u32 totals[2] = {0};
    EACH (j, 4) {
        /* Every second field stays two bits up, which saves its shift. */
        vec_u32 codes[2];
        EACH (p, 2)
            codes[p] = join_eights(load_words(block->codes), load_words(block->codes + 32), p) >> j / 2 * 4 &
                       EACH_BYTE(3 << j % 2 * 2);
        totals[j % 2] = add_plane(totals[j % 2], codes, factors, j, input);
    }
    return (struct span_sums){totals[0] + (vec_u32)((vec_i32)totals[1] >> 2), short_products(packed >> 4, input->sums),
                              load_u32(block->scale)};
}

INLINE struct span_sums sum_q3_k(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_q3_k *block = span;
    const vec_u32 packed = repeat_quad(block->codes + 62),
                  odd_halves = QUADS(0, 0x10001); /* the block's last 16 bytes */
    const vec_u32 low = pick_bytes(packed, QUAD(WIDEN(2, 4), WIDEN(6, 8), WIDEN(2, 4), WIDEN(6, 8)) + odd_halves);
    const vec_u32 high = pick_bytes(packed, splat(0x0c800a80) + (odd_halves << 8));
    const vec_i16 sub_scales =
        (vec_i16)((low >> QUAD(0, 0, 4, 4) & 0x0f000f) | (high >> QUAD(4, 6, 8, 10) & 0x300030)) - 32;
    const vec_u32 high_bits = load_words(block->high_bits);

    /* nibbles[i][p] has planes i and i + 2. The tables move their high bits to bits 2 and 6. */
    const vec_u32 places[2] = {QUAD(0x04000400, 0x44404440, 0x04000400, 0x44404440),
                               QUAD(0x04040000, 0x04040000, 0x44444040, 0x44444040)};
    vec_u32 nibbles[2][2];
    EACH (p, 2)
        EACH (i, 2)
            nibbles[i][p] =
                (join_eights(load_words(block->codes), load_words(block->codes + 32), p) >> 2 * i & EACH_BYTE(0x33)) |
                pick_bytes(places[i], join_eights(high_bits, high_bits >> 4, p) & EACH_BYTE(0x0f));
    struct span_sums sums = {.products = without_bias(sub_scales, 4, input), .scales = load_u16(block->scale)};
    EACH (j, 4) {
        const vec_u32 codes[2] = {byte_fields(nibbles[j % 2][0], j / 2 * 4, 4, 0),
                                  byte_fields(nibbles[j % 2][1], j / 2 * 4, 4, 0)};
        sums.products = add_plane(sums.products, codes, sub_scales * input->steps, j, input);
    }
    return sums;
}

INLINE struct span_sums sum_q6_k(const void *span, int groups, const struct arranged_span *input)
{
    (void)groups;
    const struct block_q6_k *block = span;
    const vec_i16 sub_scales = (vec_i16)(repeat_quad(block->sub_scales) << QUADS(8, 0)) >> 8;
    struct span_sums sums = {.products = without_bias(sub_scales, 32, input), .scales = load_u16(block->scale)};
    EACH (g, SPAN_GROUPS) {
        const vec_u32 codes = byte_fields(load_words(block->codes + g / 4 * 64 + g % 2 * 32), g % 4 / 2 * 4, 4, 0) |
                              byte_fields(load_words(block->high_bits + g / 4 * 32), g % 4 * 2, 2, 4);
        sums.products = add_group(sums.products, byte_products(codes, input->codes[g]), sub_scales * input->steps, g);
    }
    return sums;
}
