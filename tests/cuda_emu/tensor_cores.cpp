/* PTX's matrix instructions. In their fragments, lane l holds part of rows l / 4 and l / 4 + 8, at position l % 4. */
#include <cstring>

#include "block.hpp"
#include "format/half.h"

namespace emu
{

struct Fragment {
    unsigned row = place.thread.x % warp_lanes / 4, position = place.thread.x % 4;
};

template <int depth, typename Sum, typename Tiles> static void accumulate(Sum (&c)[4], const Tiles &tiles, Fragment at)
{
    for (unsigned i = 0; i < 4; i++) {
        const auto *row = tiles.a[at.row + i / 2 * 8], *column = tiles.b[2 * at.position + i % 2];
        Sum sum = 0;
        for (int k = 0; k < depth; k++)
            sum += row[k] * column[k];
        c[i] += sum;
    }
}

void mma_int8(int (&c)[4], const uint32_t *a, const uint32_t *b, int depth)
{
    auto &tiles = place.exchange->int8;
    const Fragment at;
    for (int half = 0; half < depth / 16; half++) {
        const unsigned k = 16 * half + 4 * at.position;
        memcpy(&tiles.a[at.row][k], &a[2 * half], 4);
        memcpy(&tiles.a[at.row + 8][k], &a[2 * half + 1], 4);
        memcpy(&tiles.b[at.row][k], &b[half], 4);
    }
    meet_warp(WarpCall::mma);
    if (depth == 16)
        accumulate<16>(c, tiles, at);
    else
        accumulate<32>(c, tiles, at);
}

static void widen_pair(float *values, uint32_t pair)
{
    values[0] = f16_to_float(pair & 0xffff);
    values[1] = f16_to_float(pair >> 16);
}

void mma_f16(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2])
{
    auto &tiles = place.exchange->f16;
    const Fragment at;
    for (int half = 0; half < 2; half++) {
        const unsigned k = 8 * half + 2 * at.position;
        widen_pair(&tiles.a[at.row][k], a[2 * half]);
        widen_pair(&tiles.a[at.row + 8][k], a[2 * half + 1]);
        widen_pair(&tiles.b[at.row][k], b[half]);
    }
    meet_warp(WarpCall::mma);
    accumulate<16>(c, tiles, at);
}

void load_tiles(uint32_t (&tiles)[4], const void *row, bool transposed)
{
    require_shared_vector(row, "load_tiles");
    auto &rows = place.exchange->rows;
    const Fragment at;
    memcpy(rows[place.thread.x % warp_lanes], row, sizeof rows[0]);
    meet_warp(WarpCall::load_tiles);
    for (unsigned tile = 0; tile < 4; tile++) {
        const auto element = [&](unsigned column) -> uint32_t {
            return transposed ? rows[8 * tile + column][at.row] : rows[8 * tile + at.row][column];
        };
        tiles[tile] = element(2 * at.position) | element(2 * at.position + 1) << 16;
    }
}

} // namespace emu
