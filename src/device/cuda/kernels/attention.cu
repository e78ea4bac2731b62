/* Attention with an online softmax. On tensor cores a warp takes 16 queries of one KV head through tiles of keys:
 *     decode step: one row's group of heads and one part of its keys; the block's warps divide the values' columns
 *     sparse: one row's group of heads and all its selected keys
 *     dense:  consecutive rows' groups and all or one part of their keys; the block's warps share each tile
 * Warps that divide a query's values' columns divide its own too, unless it is narrow. */
#include <float.h>

#include "device/cuda/kernels/key_lists.cuh"
#include "device/cuda/kernels/key_tiles.cuh"

/* Of a query, which is numbered row * heads + head. */
DEVICE float sink_of(const attend_op &op, int query)
{
    return op.sinks[query / op.heads * op.sink_stride + query % op.heads];
}

/* A query's total once it has seen all its keys, with `top` in base 2. */
DEVICE float total_with_sink(const attend_op &op, int query, float top, float total)
{
    return op.sinks ? total + exp2f(sink_of(op, query) * LOG2_E - top) : total;
}

DEVICE float bias_at(const distance_bias &bias, int query, int distance)
{
    float sum = 0.0F;
    for (int i = 0; distance < bias.extent && i < bias.width; i++)
        sum = fmaf(bias.queries[(size_t)query * bias.width + i], bias.table[(size_t)distance * bias.width + i], sum);
    return sum;
}

/* For exact steps and unusual widths: a warp for each head, in f32. */
KERNEL(attend_plain, WARP_LANES, const attend_args &args)
{
    __shared__ float weights[WARP_LANES];
    __shared__ cached_head values[WARP_LANES];
    const attend_op &op = args.op;
    const int head = (int)blockIdx.x, kv_head = head / (op.heads / op.kv_heads), lane = lane_index();
    constexpr int lane_columns = MAX_ATTENTION_WIDTH / WARP_LANES;
    const int width = op.head_width, number = (int)blockIdx.y * op.heads + head;
    const size_t query = (size_t)number * width;
    const key_list keys = with_places(args, (int)blockIdx.y, keys_of_row(args, (int)blockIdx.y));
    const kv_format format = args.step.pages.format;

    float top = -INFINITY, total = 0.0F, sums[lane_columns] = {};
    for (int first = 0; first < keys.count; first += WARP_LANES) {
        const int count = min(keys.count - first, WARP_LANES);
        const key_place place = locate_key(args, keys, first + lane);
        const cached_head own = find_cached_head(format, place, op.keys, kv_head, width);
        float score = lane < count ? op.scale * dot_with_cached(op.queries + query, own) : top;
        if (op.bias.extent && lane < count)
            score += bias_at(op.bias, number, keys.count - 1 - first - lane);
        const float new_top = fmaxf(top, lanes_max(score)), shrink = expf(top - new_top);
        top = new_top;
        values[lane] = find_cached_head(format, place, op.values, kv_head, width);
        weights[lane] = lane < count ? expf(score - top) : 0.0F;
        total = fmaf(total, shrink, weights[lane]);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < lane_columns; i++) {
            const int column = i * WARP_LANES + lane;
            float sum = 0.0F;
            for (int key = 0; key < count && column < width; key++)
                sum = fmaf(weights[key], read_cached(values[key], column), sum);
            sums[i] = fmaf(sums[i], shrink, sum);
        }
        __syncwarp();
    }
    total = lanes_sum(total);
    if (op.sinks)
        total += expf(sink_of(op, number) - top);
#pragma unroll
    for (int i = 0; i < lane_columns; i++)
        if (i * WARP_LANES + lane < width)
            op.output[query + i * WARP_LANES + lane] = sums[i] / total;
}

/* One of the two queries that a lane has a share of: numbers lane / 4 and lane / 4 + 8 of its warp's. */
struct lane_query {
    int index; /* row * heads + head */
    int row;
    bool is_real; /* otherwise it repeats the last real one, and is not stored */
};

/* The queries of a KV head are numbered row * group + member. The warp has those from `first`, short of `end`. */
DEVICE lane_query find_query(const attend_op &op, int kv_head, int first, int end, int half)
{
    const int group = op.heads / op.kv_heads, wanted = first + lane_index() / 4 + 8 * half;
    const int number = min(wanted, end - 1), row = number / group;
    return {row * op.heads + kv_head * group + number % group, row, wanted < end};
}

template <int width> struct alignas(16) attention_part {
    float sums[width]; /* not yet divided by the total */
    float top, total;
};

template <int width> DEVICE attention_part<width> *parts_of_query(const attend_args &args, int query)
{
    static_assert(sizeof(attention_part<width>) == (width + 4) * sizeof(float));
    return (attention_part<width> *)args.op.parts + (size_t)(query - args.first_row * args.op.heads) * args.parts;
}

/* How a dense row's softmax over its earlier parts takes in the next. */
struct part_join {
    float top, fade, weight;

    __device__ __forceinline__ part_join(float earlier_top, float part_top)
        : top(fmaxf(earlier_top, part_top)), fade(exp2f(earlier_top - top)), weight(exp2f(part_top - top))
    {
    }

    __device__ __forceinline__ float operator()(float earlier, float part) const
    {
        return fmaf(weight, part, fade * earlier);
    }
};

/* A warp's queries against tiles of `tile_keys` keys, for `columns` of the values' `width`. Scores are in base 2. */
template <int width, int tile_keys, int columns, int warps, bool biased = false> struct warp_attention {
    using shared_tile = key_tile<width, tile_keys, warps>;
    static constexpr int row_pieces = shared_tile::row_pieces, tile_pieces = shared_tile::pieces;
    static constexpr int sharers = width / columns;                   /* the warps that have the same queries */
    static constexpr int scored = width / (width > 64 ? sharers : 1); /* of a query's columns, by this warp */

    lane_query own[2];
    int visible[2]; /* how many of the list's keys each query sees */
    uint32_t queries[scored / 16][4];
    float top[2], total[2];
    float sums[columns / 8][4];

    __device__ __forceinline__ void load_queries(const attend_op &op)
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float *query = op.queries + (size_t)own[half].index * width + first_scored();
            const float2 *pairs = (const float2 *)query + lane_index() % 4;
#pragma unroll
            for (int piece = 0; piece < scored / 8; piece++) {
                const float2 pair = pairs[4 * piece];
                queries[piece / 2][piece % 2 * 2 + half] = saturate_f16_pair(pair.x, pair.y);
            }
        }
    }

    /* The top is finite, so that a query may see none of a part's keys. */
    __device__ __forceinline__ void clear()
    {
        top[0] = top[1] = -FLT_MAX;
        total[0] = total[1] = 0.0F;
#pragma unroll
        for (int i = 0; i < columns / 2; i++)
            sums[i / 4][i % 4] = 0.0F;
    }

    /* Piece 2 * pair + odd of a row whose number is this lane's, modulo 8. */
    DEVICE const uint4 *find_piece(const uint4 *tile, int row, int pair, int odd)
    {
        return tile + row * row_pieces + pair / 4 * 8 + ((pair % 4 * 2 + odd) ^ lane_index() % 8);
    }

    __device__ __forceinline__ void score(float (&scores)[tile_keys / 8][4], const uint4 *keys) const
    {
        const int row = lane_index() / 16 * 8 + lane_index() % 8, odd = lane_index() / 8 % 2;
#pragma unroll
        for (int pair = 0; pair < scored / 16; pair++)
#pragma unroll
            for (int octet = 0; octet < tile_keys / 8; octet += 2) {
                uint32_t tiles[4];
                load_tiles(tiles, find_piece(keys, 8 * octet + row, first_scored() / 16 + pair, odd));
                mma_f16(scores[octet], queries[pair], tiles[0], tiles[1]);
                mma_f16(scores[octet + 1], queries[pair], tiles[2], tiles[3]);
            }
    }

    /* The sharers' parts of the scores meet where the keys lay, and each adds them in the same order. */
    DEVICE void add_sharers_scores(float (&scores)[tile_keys / 8][4], uint4 *keys)
    {
        static_assert(warps * WARP_LANES * (tile_keys / 8) <= tile_pieces);
        float4 *const parts = (float4 *)keys + lane_index();
        const auto part_of = [&](int warp, int octet) -> float4 & {
            return parts[(octet * warps + warp) * WARP_LANES];
        };
        __syncthreads();
#pragma unroll
        for (int octet = 0; octet < tile_keys / 8; octet++)
            part_of(warp_index(), octet) =
                make_float4(scores[octet][0], scores[octet][1], scores[octet][2], scores[octet][3]);
        __syncthreads();
#pragma unroll
        for (int octet = 0; octet < tile_keys / 8; octet++) {
            float(&sum)[4] = scores[octet];
            sum[0] = sum[1] = sum[2] = sum[3] = 0.0F;
#pragma unroll
            for (int sharer = 0; sharer < sharers; sharer++) {
                const float4 part = part_of(warp_index() / sharers * sharers + sharer, octet);
                sum[0] += part.x, sum[1] += part.y, sum[2] += part.z, sum[3] += part.w;
            }
        }
    }

    /* How far the lane's first key of a tile lies behind one of its queries. */
    __device__ __forceinline__ int first_distance(int half, int first_key) const
    {
        return visible[half] - 1 - first_key - lane_index() % 4 * 2;
    }

    __device__ __forceinline__ void hide_distant(float (&scores)[tile_keys / 8][4], int half, int first_key,
                                                 int window) const
    {
#pragma unroll
        for (int i = 0; i < tile_keys / 4; i++)
            if (first_distance(half, first_key) - (i / 2 * 8 + i % 2) >= window)
                scores[i / 2][2 * half + i % 2] = -INFINITY;
    }

    /* Four neighbouring floats of a row as the tensor cores take them, or zeros. */
    DEVICE uint2 load_bias_quad(const float *rows, int row, int col, int row_width, bool exists)
    {
        const float4 quad =
            exists && col < row_width ? *(const float4 *)(rows + row * row_width + col) : make_float4(0, 0, 0, 0);
        return make_uint2(saturate_f16_pair(quad.x, quad.y), saturate_f16_pair(quad.z, quad.w));
    }

    /* The scores have not been scaled yet. The queries' products with the table's entries from `farthest` down are a
     * matrix product, which each query then reads from where its own distances begin. */
    __device__ __forceinline__ void add_bias(float (&scores)[tile_keys / 8][4], int first_key,
                                             const attend_op &op) const
    {
        constexpr int octets = (tile_keys + ATTEND_QUERIES) / 8;
        __shared__ __align__(8) float of_warps[warps][ATTEND_QUERIES][8 * octets + 8];
        const distance_bias &bias = op.bias;
        const int latest = __shfl_sync(ALL_LANES, visible[1], WARP_LANES - 1), farthest = latest - 1 - first_key;
        if (farthest - 8 * octets >= bias.extent)
            return;
        float products[octets][4] = {};
#pragma unroll 1
        for (int first = 0; first < bias.width; first += 16) {
            const int col = first + lane_index() % 4 * 4;
            const uint2 upper = load_bias_quad(bias.queries, own[0].index, col, bias.width, true);
            const uint2 lower = load_bias_quad(bias.queries, own[1].index, col, bias.width, true);
#pragma unroll
            for (int octet = 0; octet < octets; octet++) {
                const int distance = farthest - 8 * octet - lane_index() / 4;
                const uint2 entry =
                    load_bias_quad(bias.table, distance, col, bias.width, distance >= 0 && distance < bias.extent);
                mma_f16(products[octet], {upper.x, lower.x, upper.y, lower.y}, entry.x, entry.y);
            }
        }
        const float factor = 1.0F / op.scale;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float *row = of_warps[warp_index()][lane_index() / 4 + 8 * half] + lane_index() % 4 * 2;
#pragma unroll
            for (int octet = 0; octet < octets; octet++)
                *(float2 *)(row + 8 * octet) = make_float2(products[octet][2 * half], products[octet][2 * half + 1]);
            __syncwarp();
#pragma unroll
            for (int i = 0; i < tile_keys / 4; i++) {
                float &score = scores[i / 2][2 * half + i % 2];
                score = fmaf(row[latest - visible[half] + i / 2 * 8 + i % 2], factor, score);
            }
        }
    }

    /* Turns one query's scores into weights, and returns the factor by which its earlier sums shrink. */
    __device__ __forceinline__ float weigh(float (&scores)[tile_keys / 8][4], int half, int first_key, float scale)
    {
        const int seen = visible[half] - first_key - lane_index() % 4 * 2;
        float new_top = top[half];
#pragma unroll
        for (int i = 0; i < tile_keys / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = i / 2 * 8 + i % 2 < seen ? score * scale : -INFINITY;
            new_top = fmaxf(new_top, score);
        }
        new_top = lanes_max<4>(new_top);
        const float shrink = exp2f(top[half] - new_top);
        top[half] = new_top;
        total[half] *= shrink;
#pragma unroll
        for (int i = 0; i < tile_keys / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = exp2f(score - new_top);
            total[half] += score;
        }
        return shrink;
    }

    __device__ __forceinline__ void add_values(const float (&weights)[tile_keys / 8][4], const uint4 *values)
    {
        const int row = lane_index() % 16, odd = lane_index() / 16;
#pragma unroll
        for (int octet = 0; octet < tile_keys / 8; octet += 2) {
            uint32_t packed[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *two = &weights[octet + i / 2][i % 2 * 2];
                packed[i] = narrow_f16_pair(two[0], two[1]);
            }
#pragma unroll
            for (int pair = 0; pair < columns / 16; pair++) {
                uint32_t tiles[4];
                load_tiles_transposed(tiles, find_piece(values, 8 * octet + row, first_column() / 16 + pair, odd));
                mma_f16(sums[2 * pair], packed, tiles[0], tiles[1]);
                mma_f16(sums[2 * pair + 1], packed, tiles[2], tiles[3]);
            }
        }
    }

    __device__ __forceinline__ void take_tile(uint4 *tile, int first_key, const attend_op &op)
    {
        float scores[tile_keys / 8][4] = {};
        score(scores, tile);
        if constexpr (scored < width)
            add_sharers_scores(scores, tile);
        if constexpr (biased)
            add_bias(scores, first_key, op);
        if (op.window.tokens) {
            hide_distant(scores, 0, first_key, op.window.tokens);
            hide_distant(scores, 1, first_key, op.window.tokens);
        }
        const float scale = op.scale * LOG2_E;
        const float shrink[2] = {weigh(scores, 0, first_key, scale), weigh(scores, 1, first_key, scale)};
        if (__ballot_sync(ALL_LANES, shrink[0] != 1.0F || shrink[1] != 1.0F)) {
#pragma unroll
            for (int i = 0; i < columns / 2; i++)
                sums[i / 4][i % 4] *= shrink[i / 2 % 2];
        }
        add_values(scores, tile + tile_pieces);
    }

    __device__ __forceinline__ void gather_totals()
    {
        total[0] = lanes_sum<4>(total[0]);
        total[1] = lanes_sum<4>(total[1]);
    }

    /* The whole block goes through keys [begin, end) of the list. While one tile is used the next is copied, the pages
     * of the one after are looked up, and the positions of a fourth. */
    template <typename Hook>
    __device__ __forceinline__ void run(const attend_args &args, int kv_head, const key_list &keys, int begin, int end,
                                        Hook before_tile)
    {
        uint4 *const buffers = (uint4 *)dynamic_shared();
        const int lane_key = lane_index() % tile_keys;
        shared_tile::fetch(buffers, args, kv_head, locate_key(args, keys, begin + lane_key));
        load_queries(args.op);
        clear();
        key_place next_place = locate_key(args, keys, begin + tile_keys + lane_key);
        int later_position = key_position(keys, begin + 2 * tile_keys + lane_key);
        for (int first = begin, buffer = 0; first < end; first += tile_keys, buffer ^= 1) {
            before_tile(first);
            uint4 *const tile = buffers + buffer * 2 * tile_pieces;
            shared_tile::finish(tile, args.step.pages.format);
            if (first + tile_keys < end) {
                shared_tile::fetch(buffers + (buffer ^ 1) * 2 * tile_pieces, args, kv_head, next_place);
                next_place = locate_key(args, keys, first + 2 * tile_keys + lane_key, later_position);
                later_position = key_position(keys, first + 3 * tile_keys + lane_key);
            }
            take_tile(tile, first, args.op);
        }
        gather_totals();
    }

    __device__ __forceinline__ void run(const attend_args &args, int kv_head, const key_list &keys, int begin, int end)
    {
        run(args, kv_head, keys, begin, end, [](int) {});
    }

    /* Takes the group of heads, or 16 of them, that the grid's first axis names. */
    __device__ __forceinline__ key_list take_row(const attend_args &args, int kv_head)
    {
        const int group = args.op.heads / args.op.kv_heads, group_warps = DIVIDE_UP(group, ATTEND_QUERIES);
        const int row = args.first_row + (int)blockIdx.x / group_warps;
        const int first = row * group + (int)blockIdx.x % group_warps * ATTEND_QUERIES;
        const key_list keys = keys_of_row(args, row);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            own[half] = find_query(args.op, kv_head, first, (row + 1) * group, half);
            visible[half] = keys.count;
        }
        return keys;
    }

    DEVICE int first_column()
    {
        return sharers == 1 ? 0 : (sharers == warps ? warp_index() : warp_index() % sharers) * columns;
    }

    DEVICE int first_scored()
    {
        return scored == width ? 0 : first_column();
    }

    __device__ __forceinline__ void store_sums(float *head, int half, float factor) const
    {
        float2 *pairs = (float2 *)(head + first_column()) + lane_index() % 4;
#pragma unroll
        for (int i = 0; i < columns / 8; i++)
            pairs[4 * i] = make_float2(sums[i][2 * half] * factor, sums[i][2 * half + 1] * factor);
    }

    __device__ __forceinline__ void store_output(const attend_op &op) const
    {
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (own[half].is_real)
                store_sums(op.output + (size_t)own[half].index * width, half,
                           1.0F / total_with_sink(op, own[half].index, top[half], total[half]));
    }

    /* The registers have no room for a second set of sums, so those of the earlier parts wait in the output. `earlier`
     * has each query's top and total. */
    __device__ __forceinline__ void set_aside(const attend_op &op, float2 (&earlier)[2])
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (own[half].is_real)
                store_sums(op.output + (size_t)own[half].index * width, half, 1.0F);
            earlier[half] = make_float2(top[half], total[half]);
        }
        clear();
    }

    __device__ __forceinline__ void join_earlier(const attend_op &op, const float2 (&earlier)[2])
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const part_join join(earlier[half].x, top[half]);
            const float *head = op.output + (size_t)own[half].index * width;
            const float2 *pairs = (const float2 *)(head + first_column()) + lane_index() % 4;
#pragma unroll
            for (int i = 0; i < columns / 8; i++) {
                const float2 pair = own[half].is_real ? pairs[4 * i] : make_float2(0.0F, 0.0F);
                sums[i][2 * half] = join(pair.x, sums[i][2 * half]);
                sums[i][2 * half + 1] = join(pair.y, sums[i][2 * half + 1]);
            }
            total[half] = join(earlier[half].y, total[half]);
            top[half] = join.top;
        }
    }

    __device__ __forceinline__ void store_part(const attend_args &args, int part) const
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (!own[half].is_real)
                continue;
            attention_part<width> &result = parts_of_query<width>(args, own[half].index)[part];
            store_sums(result.sums, half, 1.0F);
            if (first_column() == 0 && lane_index() % 4 == 0)
                result.top = top[half], result.total = total[half];
        }
    }
};

/* Whole tiles, and a function of the row's own keys alone, so that its bits are the same in any decode step. */
DEVICE int keys_of_part(const key_list &keys)
{
    return DIVIDE_UP(keys.count, ATTEND_PARTS * ATTEND_TILE_KEYS) * ATTEND_TILE_KEYS;
}

/* Unless the indexer chooses them, the keys' places are known while earlier kernels still run. */
template <int width, bool biased = false> DEVICE void attend_decode(const attend_args &args)
{
    constexpr int tile_keys = width > MAX_HEAD_WIDTH ? ATTEND_WIDE_TILE_KEYS : ATTEND_TILE_KEYS;
    using attention = warp_attention<width, tile_keys, width / ATTEND_DECODE_WARPS, ATTEND_DECODE_WARPS, biased>;
    attention warp;
    const int kv_head = (int)blockIdx.y, part = (int)blockIdx.z;
    const key_list listed = warp.take_row(args, kv_head), keys = with_places(args, warp.own[0].row, listed);
    const int begin = part * keys_of_part(keys);
    if (begin >= keys.count)
        return;
    if (!keys.listed && args.step.pages.format == KV_F16)
        attention::shared_tile::prefetch_halves(args, kv_head,
                                                locate_key(args, keys, begin + lane_index() % tile_keys));
    await_previous();
    warp.run(args, kv_head, keys, begin, min(begin + keys_of_part(keys), keys.count));
    release_next(); /* any earlier, and the keys would queue behind the next product's weights */
    warp.store_part(args, part);
}

/* One value of a row's output, from `count` parts. Every warp weighs those for itself, two in each lane. */
template <int width> DEVICE float merge_parts(const attend_args &args, int column, int count)
{
    static_assert(ATTEND_PARTS == 2 * WARP_LANES);
    constexpr int batch = 16;
    const int query = (int)blockIdx.y * args.op.heads + column / width;
    const attention_part<width> *parts = parts_of_query<width>(args, query);

    float tops[2], totals[2], sums[ATTEND_PARTS] = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int part = i * WARP_LANES + lane_index();
        tops[i] = part < count ? parts[part].top : -INFINITY;
        totals[i] = part < count ? parts[part].total : 0.0F;
    }
#pragma unroll
    for (int part = 0; part < ATTEND_PARTS; part++) {
        if (part % batch == 0 && part >= count)
            break;
        sums[part] = part < count ? parts[part].sums[column % width] : 0.0F;
    }

    __shared__ __align__(16) float of_warps[SPAN_VALUES / WARP_LANES][ATTEND_PARTS];
    float *weights = of_warps[warp_index()];
    const float top = lanes_max(fmaxf(tops[0], tops[1])), low = exp2f(tops[0] - top), high = exp2f(tops[1] - top);
    weights[lane_index()] = low;
    weights[lane_index() + WARP_LANES] = high;
    __syncwarp();
    float sum = 0.0F;
#pragma unroll
    for (int part = 0; part < ATTEND_PARTS; part++)
        sum = fmaf(weights[part], sums[part], sum);
    const float total = lanes_sum(fmaf(low, totals[0], high * totals[1]));
    return sum / total_with_sink(args.op, query, top, total);
}

/* A block for each span of a row, and a thread for each value, which it also gates. A constant width makes every
 * address an offset from the first, which spares most of the instructions. */
EARLY_KERNEL(merge_attention_parts, SPAN_VALUES, const attend_args &args)
{
    const attend_op &op = args.op;
    release_next();
    const key_list keys = keys_of_row(args, (int)blockIdx.y);
    const int count = DIVIDE_UP(keys.count, keys_of_part(keys)), width = op.heads * op.head_width;
    const int wanted = (int)(blockIdx.x * SPAN_VALUES + threadIdx.x), column = min(wanted, width - 1);
    const size_t gate_at = (size_t)(blockIdx.y * op.heads + column / op.head_width) * op.gate_stride;
    await_previous();
    const float gate = op.gates ? op.gates[gate_at + column % op.head_width] : 0.0F;
    const float value = op.head_width == 64    ? merge_parts<64>(args, column, count)
                        : op.head_width == 128 ? merge_parts<128>(args, column, count)
                        : op.head_width == 256 ? merge_parts<256>(args, column, count)
                                               : merge_parts<512>(args, column, count);
    store_block_span({op.output, op.spans, width}, wanted >= width ? 0.0F : op.gates ? value * sigmoid(gate) : value);
}

template <int width> DEVICE void attend_sparse(const attend_args &args)
{
    warp_attention<width, ATTEND_SPARSE_TILE_KEYS, width, 1> warp;
    const key_list keys = warp.take_row(args, (int)blockIdx.y);
    warp.run(args, (int)blockIdx.y, keys, 0, keys.count);
    warp.store_output(args.op);
}

/* The last rows have the most keys, so their blocks start first. A block takes one part of the keys or, where there
 * are blocks enough, all in turn. Either way they are joined in order, so the bits do not depend on the chunk. The
 * keys of a window are one part, whose tiles begin at the same positions in any chunk. */
template <int width, bool biased = false> DEVICE void attend_dense(const attend_args &args)
{
    constexpr int sharers = width > MAX_HEAD_WIDTH ? ATTEND_WIDE_SHARERS : 1;
    constexpr int tile_keys = width > MAX_HEAD_WIDTH ? ATTEND_WIDE_TILE_KEYS : ATTEND_TILE_KEYS;
    constexpr int block_queries = ATTEND_DENSE_WARPS / sharers * ATTEND_QUERIES;
    warp_attention<width, tile_keys, width / sharers, ATTEND_DENSE_WARPS, biased> warp;
    const attend_op &op = args.op;
    const int kv_head = (int)blockIdx.x, group = op.heads / op.kv_heads, position = args.step.chunk.position;
    const int first = args.first_row * group + (int)(gridDim.y - 1 - blockIdx.y) * block_queries;
    const int end = min(first + block_queries, (args.first_row + args.rows) * group);
    const int last_position = position + (end - 1) / group;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        warp.own[half] = find_query(op, kv_head, first + warp_index() / sharers * ATTEND_QUERIES, end, half);
        warp.visible[half] = position + warp.own[half].row + 1;
    }
    const int part = (int)blockIdx.z, oldest = window_start(&op.window, position + first / group);
    const int first_key = op.window.tokens ? oldest - oldest % tile_keys : part * ATTEND_DENSE_PART_KEYS;
    const int end_key = args.parts > 1 ? min(first_key + ATTEND_DENSE_PART_KEYS, last_position + 1) : last_position + 1;
    if (first_key >= end_key)
        return;
    const key_list keys = {nullptr, 1, 0, last_position + 1, {args.step.chunk.sequence, last_position, 0}, nullptr};
    float2 earlier[2] = {};
    warp.run(args, kv_head, keys, first_key, end_key, [&](int key) {
        if (key == first_key || key % ATTEND_DENSE_PART_KEYS || op.window.tokens)
            return;
        warp.gather_totals();
        if (key > ATTEND_DENSE_PART_KEYS)
            warp.join_earlier(op, earlier);
        warp.set_aside(op, earlier);
    });
    if (args.parts > 1)
        return warp.store_part(args, part);
    if (end_key > ATTEND_DENSE_PART_KEYS && !op.window.tokens)
        warp.join_earlier(op, earlier);
    warp.store_output(op);
}

/* A block for each query and a thread for each column. */
template <int width> DEVICE void join_dense_parts(const attend_args &args)
{
    const int row = args.first_row + (int)blockIdx.y, query = row * args.op.heads + (int)blockIdx.x;
    const int count = (args.step.chunk.position + row) / ATTEND_DENSE_PART_KEYS + 1;
    const attention_part<width> *parts = parts_of_query<width>(args, query);
    float top = parts->top, total = parts->total, sum = parts->sums[threadIdx.x];
#pragma unroll 8
    for (int part = 1; part < count; part++) {
        const part_join join(top, parts[part].top);
        sum = join(sum, parts[part].sums[threadIdx.x]);
        total = join(total, parts[part].total);
        top = join.top;
    }
    args.op.output[(size_t)query * width + threadIdx.x] = sum * (1.0F / total_with_sink(args.op, query, top, total));
}

KERNEL(join_attention_parts, MAX_ATTENTION_WIDTH, const attend_args &args)
{
    if (args.op.head_width == 64)
        join_dense_parts<64>(args);
    else if (args.op.head_width == 128)
        join_dense_parts<128>(args);
    else if (args.op.head_width == 256)
        join_dense_parts<256>(args);
    else
        join_dense_parts<512>(args);
}

EARLY_KERNEL(attend_decode_64, ATTEND_DECODE_THREADS, const attend_args &args)
{
    attend_decode<64>(args);
}

EARLY_KERNEL(attend_decode_128, ATTEND_DECODE_THREADS, const attend_args &args)
{
    attend_decode<128>(args);
}

EARLY_KERNEL(attend_decode_256, ATTEND_DECODE_THREADS, const attend_args &args)
{
    attend_decode<256>(args);
}

EARLY_KERNEL(attend_decode_512, ATTEND_DECODE_THREADS, const attend_args &args)
{
    attend_decode<512>(args);
}

EARLY_KERNEL(attend_decode_biased_128, ATTEND_DECODE_THREADS, const attend_args &args)
{
    attend_decode<128, true>(args);
}

KERNEL(attend_sparse_64, WARP_LANES, const attend_args &args)
{
    attend_sparse<64>(args);
}

KERNEL(attend_sparse_128, WARP_LANES, const attend_args &args)
{
    attend_sparse<128>(args);
}

KERNEL(attend_sparse_256, WARP_LANES, const attend_args &args)
{
    attend_sparse<256>(args);
}

KERNEL(attend_dense_64, ATTEND_DENSE_THREADS, const attend_args &args)
{
    attend_dense<64>(args);
}

KERNEL(attend_dense_128, ATTEND_DENSE_THREADS, const attend_args &args)
{
    attend_dense<128>(args);
}

KERNEL(attend_dense_256, ATTEND_DENSE_THREADS, const attend_args &args)
{
    attend_dense<256>(args);
}

KERNEL(attend_dense_512, ATTEND_DENSE_THREADS, const attend_args &args)
{
    attend_dense<512>(args);
}

KERNEL(attend_dense_biased_128, ATTEND_DENSE_THREADS, const attend_args &args)
{
    attend_dense<128, true>(args);
}
