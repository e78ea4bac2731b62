/* A tile is LANES rows of a matrix, one in each lane. Its bytes are transposed as they are stored, before any
 * unpacking: then a block's fields are plain shifts and masks, and no sum ever crosses lanes. */
#pragma once

#include "device/cpu/simd/prefetch.h"

#define QUAD_BYTES 16

/* The hardware cannot foresee a tile's many short streams, so prefetches run more than a tile ahead. */
struct tile {
    /* Lanes past the matrix's end repeat its last row. Volatile, or GCC parks them in vector registers. */
    const uint8_t *volatile rows[LANES];
    struct prefetcher prefetcher;
    size_t offset; /* in the matrix */
};

static void tile_start(struct tile *tile, const struct matrix *weights, const struct prefetcher *prefetcher,
                       int first_row)
{
    const size_t row_bytes = weights->row_bytes;
    tile->prefetcher = *prefetcher;
    tile->offset = MIN(first_row, weights->rows - 1) * row_bytes;
    const uint8_t *row = weights->data + tile->offset;
    for (int lane = 0; lane < LANES; lane++) {
        tile->rows[lane] = row;
        if (first_row + lane + 1 < weights->rows)
            row += row_bytes;
    }
}

INLINE vec_u32 shift_quads_down(vec_u32 quads, size_t bytes)
{
    /* An index with its top bit set picks zero. */
    static const uint64_t indices[4] = {0x0706050403020100, 0x0f0e0d0c0b0a0908, UINT64_MAX, UINT64_MAX};
    return pick_bytes(quads, repeat_quad((const uint8_t *)indices + bytes));
}

/* raw[w] = word w of each row's `bytes` bytes from `offset` on, with zeros to fill a quad; bytes >= QUAD_BYTES.
 * A burst of prefetches would stall, so this issues half of those that are due, and returns where the rest begin. */
static uintptr_t tile_read(const struct tile *tile, size_t offset, size_t bytes, vec_u32 *restrict raw)
{
    const size_t end = offset + bytes;
    uintptr_t ahead = prefetcher_place(&tile->prefetcher, tile->offset + LANES * offset, LANES * bytes);

    vec_u32 quads[2][4];
    for (; offset + 2 * QUAD_BYTES <= end; offset += 2 * QUAD_BYTES, raw += 8, ahead += LANES * QUAD_BYTES) {
        prefetch(ahead, LANES * QUAD_BYTES);
        EACH (q, 4)
            load_two_quads(tile->rows + q, offset, &quads[0][q], &quads[1][q]);
        transpose_quads(quads[0], raw);
        transpose_quads(quads[1], raw + 4);
    }

    /* Nothing past the end may be read, so the last quad may overlap the one before it and is shifted down. */
    for (; offset < end; offset += QUAD_BYTES, raw += 4) {
        const size_t start = MIN(offset, end - QUAD_BYTES);
        prefetch(ahead, LANES * QUAD_BYTES / 2);
        ahead += LANES * MIN(QUAD_BYTES, end - offset) / 2;
        EACH (q, 4)
            quads[0][q] = shift_quads_down(load_quads(tile->rows + q, start), offset - start);
        transpose_quads(quads[0], raw);
    }
    return ahead;
}

/* outputs[i][first_row + lane] = totals[i][lane], for the rows that exist. */
static void tile_write(const struct matrix *weights, int first_row, const vec_f32 *totals, float *const *outputs,
                       int count)
{
    const int rows = weights->rows - first_row;
    for (int i = 0; i < count; i++) {
        if (rows >= LANES)
            memcpy(outputs[i] + first_row, &totals[i], sizeof *totals);
        else
            memcpy(outputs[i] + first_row, &totals[i], rows * sizeof(float));
    }
}
