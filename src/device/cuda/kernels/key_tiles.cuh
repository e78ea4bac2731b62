/* The way of keys and values from their pages to tiles of f16 in shared memory. */
#pragma once

#include "device/cuda/kernels/caches.cuh"

/* Four codes, one in each byte, times a scale. In f16, the bits 0x6400 + n are the number 1024 + n. */
DEVICE uint2 widen_codes(uint32_t codes, kv_format format, uint16_t scale)
{
    const uint16_t zero = (uint16_t)(0x6400 + code_offset(format));
    return make_uint2(scale_f16_pair(__byte_perm(codes, 0x64, 0x4140), zero, scale),
                      scale_f16_pair(__byte_perm(codes, 0x64, 0x4342), zero, scale));
}

/* A block of `warps` warps fills a tile of `keys` keys and, after it, one of their values. Lane l supplies the place of
 * key l % keys.
 *
 * A tile's rows lie in shared memory as pieces of 16 bytes, with piece p of row r at p ^ (r % 8), so that a column of
 * pieces covers every bank. Padding would do that too, but would not fit the 64 KiB of sm_75. */
template <int width, int keys, int warps> struct key_tile {
    static constexpr int row_pieces = width / 8, pieces = keys * row_pieces;
    static constexpr int threads = warps * WARP_LANES, groups = width / GROUP_VALUES;

    /* Starts the copies. */
    DEVICE void fetch(uint4 *tile, const attend_args &args, int kv_head, key_place place)
    {
        if (args.step.pages.format == KV_F16)
            fetch_halves(tile, args, kv_head, place);
        else
            fetch_codes(tile, args, kv_head, place);
    }

    /* Asks L2 for a tile of f16, which may be done before its last keys are written. */
    DEVICE void prefetch_halves(const attend_args &args, int kv_head, key_place place)
    {
        constexpr int line = 64, row_lines = width * 2 / line;
        const uint8_t *own = place.page + (kv_head * PAGE_TOKENS + place.token) * width * 2;
#pragma unroll 1
        for (int i = (int)threadIdx.x / keys; i < 2 * row_lines; i += threads / keys)
            prefetch(own + (i < row_lines ? args.op.keys : args.op.values) + i % row_lines * line);
    }

    /* Returns when the whole block can read the tile. */
    DEVICE void finish(uint4 *tile, kv_format format)
    {
        await_copies();
        if (format != KV_F16) {
#pragma unroll 1
            for (int group = (int)threadIdx.x / keys; group < 2 * groups; group += threads / keys)
                widen_group(tile, group, format);
        }
        __syncthreads();
    }

  private:
    DEVICE void fetch_halves(uint4 *tile, const attend_args &args, int kv_head, key_place place)
    {
        const uint4 *own =
            (const uint4 *)(place.page + args.op.keys) + (kv_head * PAGE_TOKENS + place.token) * row_pieces;
#pragma unroll 4
        for (int first = 0; first < pieces; first += threads) {
            const int key = (first + (int)threadIdx.x) / row_pieces, piece = (int)threadIdx.x % row_pieces;
            const uint4 *source = pointer_of_lane(own, key) + piece;
            uint4 *target = tile + key * row_pieces + (piece ^ key % 8);
            copy_async(target, source);
            copy_async(target + pieces, (const uint8_t *)source + (ptrdiff_t)(args.op.values - args.op.keys));
        }
    }

    /* A quantised group waits in the four pieces that it will fill, so it needs neither registers nor more shared
     * memory. One thread both copies and widens it. */
    enum { FIRST_PLANE, SECOND_PLANE, EIGHT_SCALES, SCALE_INDEX, GROUP_PIECES };

    /* Of this thread's key. The values' groups are numbered after the keys'. */
    DEVICE uint4 *group_piece(uint4 *tile, int group, int piece)
    {
        const int key = (int)threadIdx.x % keys;
        return tile + group / groups * pieces + key * row_pieces + ((group % groups * GROUP_PIECES + piece) ^ key % 8);
    }

    DEVICE void fetch_codes(uint4 *tile, const attend_args &args, int kv_head, key_place place)
    {
        const pages &all = args.step.pages;
#pragma unroll 1
        for (int group = (int)threadIdx.x / keys; group < 2 * groups; group += threads / keys) {
            const uint8_t *source = place.page + (group < groups ? args.op.keys : args.op.values) +
                                    (kv_head * groups + group % groups) * group_bytes(all.format);
            copy_async(group_piece(tile, group, FIRST_PLANE), (const uint4 *)source + place.token);
            if (all.format == KV_Q8_0)
                copy_async(group_piece(tile, group, SECOND_PLANE), (const uint4 *)(source + PLANE_BYTES) + place.token);
            copy_async(group_piece(tile, group, EIGHT_SCALES),
                       (const uint4 *)(source + group_code_bytes(all.format)) + place.token / 8);
            group_piece(tile, group, SCALE_INDEX)->x = place.token % 8;
        }
    }

    DEVICE void widen_group(uint4 *tile, int group, kv_format format)
    {
        const bool has_nibbles = format == KV_Q4_0;
        const uint4 planes[2] = {*group_piece(tile, group, FIRST_PLANE),
                                 *group_piece(tile, group, has_nibbles ? FIRST_PLANE : SECOND_PLANE)};
        const uint32_t index = group_piece(tile, group, SCALE_INDEX)->x, mask = has_nibbles ? 0x0f0f0f0fU : ~0U;
        const uint32_t scales = ((const uint32_t *)group_piece(tile, group, EIGHT_SCALES))[index / 2];
        const uint16_t scale = (uint16_t)(scales >> index % 2 * 16);
#pragma unroll
        for (int piece = 0; piece < GROUP_PIECES; piece++) {
            const uint4 &plane = planes[piece / 2];
            const int shift = has_nibbles ? piece / 2 * 4 : 0;
            const uint2 low = widen_codes((piece % 2 ? plane.z : plane.x) >> shift & mask, format, scale);
            const uint2 high = widen_codes((piece % 2 ? plane.w : plane.y) >> shift & mask, format, scale);
            *group_piece(tile, group, piece) = make_uint4(low.x, low.y, high.x, high.y);
        }
    }
};
