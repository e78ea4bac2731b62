/* The way of a span of quantised weights to the tensor cores. A warp copies its 16 rows to shared memory as they are
 * stored, and unpacks them from there into its registers. A lane's two rows are lane / 4 and lane / 4 + 8. */
#pragma once

#include "device/cuda/kernels/chunk_tiles.cuh"

#define STAGE_GROUPS (SPAN_GROUPS / 2)
#define MAX_SPAN_BYTES (SPAN_GROUPS * format_q8_0::block_bytes)

DEVICE constexpr bool has_sub_scales(scaling kind)
{
    return kind != FLOAT_SCALES && kind != FLOAT_SCALES_MINIMA;
}

DEVICE constexpr bool has_half_scales(scaling kind)
{
    return kind == HALF_SUB_SCALES || kind == HALF_SUB_MINIMA;
}

/* The factors are for each of the lane's rows. */
struct fragments {
    uint32_t codes[SPAN_GROUPS][4];
    uint32_t group_scales[2][2][STAGE_GROUPS], group_minima[2][2][STAGE_GROUPS]; /* floats, without sub-scales */

    /* [row][stage][2 * half + pair]. Two groups are bytes 0 and 3 of a word, so that a dp2a with their two steps
     * multiplies either by its own, and the sub-scales need few registers. */
    uint32_t sub_scales[2][2][4];
    uint32_t sub_minima[2]; /* of the halves of groups lane % 4 and lane % 4 + 4 */
    float scales[2], minima[2];
};

struct warp_rows {
    const uint8_t *const *stored; /* the rows' addresses, kept in shared memory to spare registers */
    uint8_t *shared;
    const uint8_t *codebook;
};

DEVICE int skew_of(const uint8_t *bytes)
{
    return (int)((uintptr_t)bytes % COPY_BYTES);
}

/* These three take one of the lane's rows, r. A span's copy keeps its skew from a boundary of COPY_BYTES. */
DEVICE uint8_t *shared_row(const batched_product &job, const warp_rows &rows, uint32_t lane, int r)
{
    return rows.shared + (lane / 4 + 8 * r) * job.layout.row_pitch;
}

DEVICE const uint8_t *stored_span(const batched_product &job, const warp_rows &rows, uint32_t lane, int r,
                                  uint32_t span)
{
    return rows.stored[lane / 4 + 8 * r] + span * job.layout.span_bytes;
}

DEVICE const uint8_t *shared_span(const batched_product &job, const warp_rows &rows, uint32_t lane, int r, int span)
{
    return shared_row(job, rows, lane, r) + skew_of(stored_span(job, rows, lane, r, span));
}

/* The four lanes of a row copy its span. */
DEVICE void start_weights(const batched_product &job, const warp_rows &rows, int span)
{
    const int bytes = min(job.layout.span_bytes, job.op.products[0].weights.row_bytes - span * job.layout.span_bytes);
    const uint32_t lane = read_lane();
    const uint8_t *pieces[2];
    int left[2];
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const uint8_t *first = stored_span(job, rows, lane, r, span);
        pieces[r] = first - skew_of(first) + lane % 4 * COPY_BYTES;
        left[r] = bytes + skew_of(first) - (int)(lane % 4 * COPY_BYTES);
    }
#pragma unroll
    for (int at = 0; at < MAX_SPAN_BYTES + COPY_BYTES; at += 4 * COPY_BYTES) {
        if (at >= bytes + COPY_BYTES)
            break;
#pragma unroll
        for (int r = 0; r < 2; r++)
            if (at < left[r])
                copy_async(shared_row(job, rows, lane, r) + lane % 4 * COPY_BYTES + at, pieces[r] + at);
    }
}

/* What a lane unpacks of a span: groups lane % 4 and lane % 4 + 4 of its rows. */
using lane_groups = weight_group[2][2];

/* Groups past the row's end repeat the last one. */
template <scaling kind>
DEVICE void unpack_groups(lane_groups &groups, const batched_product &job, const warp_rows &rows, int span)
{
    const uint32_t lane = read_lane(), last = job.op.input.width / GROUP_VALUES - 1 - span * SPAN_GROUPS;
    with_format(weight_type(job), [&](auto format) {
        using Format = decltype(format);
        if constexpr (Format::chunk_scaling == kind) {
#pragma unroll
            for (int r = 0; r < 2; r++) {
                const uint8_t *blocks = shared_span(job, rows, lane, r, span);
#pragma unroll
                for (int stage = 0; stage < 2; stage++) {
                    const uint32_t g = STAGE_GROUPS * stage + lane % 4;
                    groups[r][stage] =
                        unpack_signed<Format>(blocks, Format::fills_span ? g : min(g, last), rows.codebook);
                }
            }
        } else {
            __trap(); /* Were this merely unreachable, the assembler would keep `groups` alive around the loop. */
        }
    });
}

/* Half a span of a row. Its length is an odd multiple of 16 bytes, and within the layout's row_pitch. */
template <scaling kind> struct alignas(16) unpacked_row {
    uint32_t codes[STAGE_GROUPS][GROUP_WORDS];
    union {
        float scales[kind == FLOAT_SCALES_MINIMA ? 3 : 1][STAGE_GROUPS]; /* then minima, and padding */
        uint16_t sub_scales[2][STAGE_GROUPS];
    };
};
static_assert(sizeof(unpacked_row<FLOAT_SCALES>) == UNPACKED_PITCH);

template <scaling kind> DEVICE void store_group(unpacked_row<kind> &row, int g, const weight_group &group)
{
    ((uint4 *)row.codes[g])[0] = make_uint4(group.codes[0], group.codes[1], group.codes[2], group.codes[3]);
    ((uint4 *)row.codes[g])[1] = make_uint4(group.codes[4], group.codes[5], group.codes[6], group.codes[7]);
    if constexpr (has_sub_scales(kind)) {
#pragma unroll
        for (int half = 0; half < (has_half_scales(kind) ? 2 : 1); half++)
            row.sub_scales[half][g] = (uint16_t)((group.sub_scales[half] & 255) << 8 * (g % 2));
    } else {
        row.scales[0][g] = group.scale;
        if constexpr (kind == FLOAT_SCALES_MINIMA)
            row.scales[1][g] = group.minimum;
    }
}

template <scaling kind> DEVICE void load_factors(fragments &w, int r, int stage, const unpacked_row<kind> &row)
{
    load_words<16>(has_sub_scales(kind) ? w.sub_scales[r][stage] : w.group_scales[r][stage],
                   (const uint8_t *)row.scales);
    if constexpr (kind == FLOAT_SCALES_MINIMA)
        load_words<16>(w.group_minima[r][stage], (const uint8_t *)row.scales[1]);
}

/* The groups change lanes through the shared memory that they came from, in two stages so that they fit. */
template <scaling kind> DEVICE void to_fragments(fragments &w, const lane_groups &groups, unpacked_row<kind> *rows)
{
    const uint32_t lane = read_lane();
#pragma unroll
    for (int stage = 0; stage < 2; stage++) {
        __syncwarp();
#pragma unroll
        for (int r = 0; r < 2; r++)
            store_group(rows[lane / 4 + 8 * r], lane % 4, groups[r][stage]);
        __syncwarp();
#pragma unroll
        for (int g = 0; g < STAGE_GROUPS; g++)
            load_tiles(w.codes[stage * STAGE_GROUPS + g], &rows[lane % MMA_ROWS].codes[g][lane / MMA_ROWS * 4]);
#pragma unroll
        for (int r = 0; r < 2; r++)
            load_factors(w, r, stage, rows[lane / 4 + 8 * r]);
    }
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const int(&low)[2] = groups[r][0].sub_minima, (&high)[2] = groups[r][1].sub_minima;
        w.sub_minima[r] = low[0] | low[1] << 8 | high[0] << 16 | high[1] << 24;
        w.scales[r] = groups[r][0].scale;
        w.minima[r] = groups[r][0].minimum;
    }
}

DEVICE void load_k_factors(fragments &w, int r, uint4 header)
{
#pragma unroll
    for (int stage = 0; stage < 2; stage++) {
        w.sub_scales[r][stage][0] = permute_bytes(k_sub_scales(header, stage), 0, 0x1440);
        w.sub_scales[r][stage][1] = permute_bytes(k_sub_scales(header, stage), 0, 0x3442);
    }
    w.sub_minima[r] =
        permute_bytes(k_sub_minima(header, 0), k_sub_minima(header, 1), 0x4400 + 0x1111 * (threadIdx.x % 4));
    w.scales[r] = widen_f16((uint16_t)header.x);
    w.minima[r] = -widen_f16((uint16_t)(header.x >> 16));
}

/* Q4_K and Q5_K are aligned and keep a group's codes in order, so their stored bytes load straight into fragments. */
DEVICE void load_k_fragments(fragments &w, const batched_product &job, const warp_rows &rows)
{
    const uint32_t lane = read_lane();
    const uint8_t *block = rows.shared + lane % MMA_ROWS * job.layout.row_pitch + lane / MMA_ROWS * 16;
    const uint8_t *nibbles = block + job.layout.span_bytes - SPAN_VALUES / 2;
    uint32_t words[4];
#pragma unroll
    for (int g = 0; g < SPAN_GROUPS; g += 2) {
        load_tiles(words, nibbles + 16 * g);
#pragma unroll
        for (int i = 0; i < 4; i++)
            w.codes[g][i] = words[i] & each_byte(15), w.codes[g + 1][i] = words[i] >> 4 & each_byte(15);
    }
    if (weight_type(job) == QUANT_Q5_K) {
        load_tiles(words, block + 16);
#pragma unroll
        for (int i = 0; i < 4 * SPAN_GROUPS; i++)
            w.codes[i / 4][i % 4] |= __funnelshift_r(words[i % 4], words[i % 4], i / 4 - 4) & each_byte(16);
    }
    load_k_factors(w, 0, *(const uint4 *)shared_row(job, rows, lane, 0));
    load_k_factors(w, 1, *(const uint4 *)shared_row(job, rows, lane, 1));
}

/* Q8_0 needs no unpacking, so a lane picks its own codes. Past the row's end it gives them a scale of 0. */
DEVICE void load_q8_0_fragments(fragments &w, const batched_product &job, const warp_rows &rows, int span)
{
    const uint32_t lane = read_lane();
    const int groups_left = job.op.input.width / GROUP_VALUES - span * SPAN_GROUPS;
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const uint8_t *block = shared_span(job, rows, lane, r, span);
#pragma unroll
        for (int g = 0; g < SPAN_GROUPS; g++, block += format_q8_0::block_bytes) {
            w.codes[g][r] = load_u32(block + 2 + 4 * (lane % 4));
            w.codes[g][r + 2] = load_u32(block + 18 + 4 * (lane % 4));
            w.group_scales[r][g / STAGE_GROUPS][g % STAGE_GROUPS] =
                __float_as_uint(g < groups_left ? load_f16(block) : 0.0F);
        }
    }
}

/* Of the span that has arrived. Afterwards the next one may be started. */
template <scaling kind>
DEVICE void load_fragments(fragments &w, const batched_product &job, const warp_rows &rows, int span)
{
    if constexpr (kind == GROUP_SUB_MINIMA) {
        load_k_fragments(w, job, rows);
    } else if (kind == FLOAT_SCALES && weight_type(job) == QUANT_Q8_0) {
        load_q8_0_fragments(w, job, rows, span);
    } else {
        lane_groups groups;
        unpack_groups<kind>(groups, job, rows, span);
        to_fragments(w, groups, (unpacked_row<kind> *)rows.shared);
    }
    __syncwarp();
}
