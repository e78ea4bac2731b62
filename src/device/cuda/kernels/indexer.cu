/* The indexer: the keys of blocks, their scores for each row, and the choice of the best. */
#include "device/cuda/kernels/heads.cuh"

/* A block's key lies in the page of this position. */
DEVICE int last_position(const select_op &op, int block)
{
    return (block + 1) * op.selection.block_tokens - 1;
}

DEVICE int key_entry(const select_op &op, int block)
{
    return last_position(op, block) % PAGE_TOKENS / op.selection.block_tokens;
}

DEVICE uint8_t *page_of_block(const select_args &args, int sequence, int block)
{
    return page_of(&args.step.pages, PAGES_INDEXER, sequence, last_position(args.op, block));
}

DEVICE cached_head find_block_key(const select_args &args, int sequence, int block)
{
    const select_op &op = args.op;
    return {page_of_block(args, sequence, block) + op.block_keys, key_entry(op, block), op.head_width,
            args.step.exact ? KV_F32 : KV_F16};
}

/* Of the segment that the grid's second axis names. */
DEVICE float *find_open_sum(const select_args &args)
{
    return step_state(&args.step, (int)blockIdx.y, args.op.open_sum);
}

/* A lane's share of the sum of a block's raw keys, as far as the segment goes. */
DEVICE void sum_raw_keys(float (&sum)[LANE_VALUES], const select_args &args, const segment &own, int block)
{
    const select_op &op = args.op;
    const int first_row = block * op.selection.block_tokens - own.position; /* negative if an earlier step began it */
    const int first = lane_index() * LANE_VALUES, end_row = min(first_row + op.selection.block_tokens, own.rows);
    load_lane_values(sum, find_open_sum(args), first, first_row < 0 ? op.head_width : 0);
    for (int row = max(first_row, 0); row < end_row; row++) {
        float key[LANE_VALUES];
        load_lane_values(key, op.raw_keys + (size_t)(own.first_row + row) * op.head_width, first, op.head_width);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            sum[i] += key[i];
    }
}

/* A warp for each block that a segment may complete. Only the first reads open_sum, so it also writes the new one. */
EARLY_KERNEL(pool_block_keys, WARP_LANES, const select_args &args)
{
    const select_op &op = args.op;
    const int tokens = op.selection.block_tokens, width = op.head_width, first = lane_index() * LANE_VALUES;
    release_next();
    lane_head head;
    load_lane_values(head.norm, op.key_norm, first, width);
    load_frequencies(head, op.rope);
    const segment own = segment_of_block(args.step, blockIdx.y);
    if (own.rows > 0)
        prefetch_weights(find_open_sum(args), width);
    await_previous();
    if (own.rows == 0)
        return;

    const int block = own.position / tokens + (int)blockIdx.x, open_block = (own.position + own.rows) / tokens;
    if (block < open_block) {
        const cached_head destination = find_block_key(args, own.sequence, block);
        const rope_position position = position_of_block(&args.step, own, block, tokens);
        sum_raw_keys(head.values, args, own, block);
#pragma unroll
        for (int i = 0; i < LANE_VALUES; i++)
            head.values[i] /= (float)tokens;
        const float squares = lanes_sum(add_squares(0.0F, head.values));
        scale_lane_values(head.values, inverse_rms(squares, width, op.epsilon), head.norm);
        rotate_and_store<1>(destination, &head, op.rope, position);
    }
    if (blockIdx.x == 0 && !args.step.tentative) {
        sum_raw_keys(head.values, args, own, open_block);
        store_lane_values(find_open_sum(args), first, width, head.values);
    }
}

/* The blocks that a row chooses from; none if it attends to everything. */
DEVICE int blocks_to_score(const selection &chosen, int position)
{
    const int full = (position + 1) / chosen.block_tokens;
    return full > chosen.budget ? full : 0;
}

/* For exact steps and unusual widths: a thread for each score. */
KERNEL(score_blocks_plain, SCORE_THREADS, const select_args &args)
{
    const select_op &op = args.op;
    const int row = (int)blockIdx.y, width = op.head_width;
    const row_place place = place_of_row(&args.step, args.first_row + row);
    const int blocks = blocks_to_score(op.selection, place.position);
    const float *queries = op.queries + (size_t)(args.first_row + row) * op.heads * width;
    for (int block = (int)(blockIdx.x * blockDim.x + threadIdx.x); block < blocks;
         block += (int)(gridDim.x * blockDim.x)) {
        const cached_head key = find_block_key(args, place.sequence, block);
        float score = 0.0F;
        for (int head = 0; head < op.heads; head++)
            score += fmaxf(dot_with_cached(queries + head * width, key), 0.0F);
        op.scores[(size_t)row * op.max_blocks + block] = score;
    }
}

/* A dot product may take its terms in any order. So for two products a lane supplies 16 adjacent bytes of a key and of
 * a query, and keys go from memory straight to the tensor cores. */
#define SCORE_PIECES (SCORE_WIDTH / 32)
#define WARP_KEY_OCTETS (WARP_LANES / 8)

DEVICE void stage_queries(const select_op &op, int first_row, int rows)
{
    const int row_values = op.heads * SCORE_WIDTH;
    for (int first = (int)threadIdx.x * LANE_VALUES; first < rows * row_values; first += SCORE_THREADS * LANE_VALUES) {
        float values[LANE_VALUES];
        load_lane_values(values, op.queries + (size_t)first_row * row_values, first, rows * row_values);
        uint32_t words[LANE_VALUES / 2];
#pragma unroll
        for (int i = 0; i < LANE_VALUES / 2; i++)
            words[i] = saturate_f16_pair(values[2 * i], values[2 * i + 1]);
        uint8_t *row = dynamic_shared() + first / row_values * score_query_bytes(op.heads);
        ((uint4 *)row)[first % row_values / LANE_VALUES] = make_uint4(words[0], words[1], words[2], words[3]);
    }
    __syncthreads();
}

/* Scores a warp's keys for 8 rows. `query` is where this lane's pieces begin, in row lane / 4. */
DEVICE void score_keys(float (&scores)[WARP_KEY_OCTETS / 2][4], const uint4 (&keys)[WARP_KEY_OCTETS][SCORE_PIECES],
                       const uint4 *query, int heads)
{
    for (int head = 0; head < heads; head++) {
        float dots[WARP_KEY_OCTETS / 2][4] = {};
#pragma unroll
        for (int piece = 0; piece < SCORE_PIECES; piece++) {
            const uint4 part = query[(head * SCORE_PIECES + piece) * 4];
#pragma unroll
            for (int tile = 0; tile < WARP_KEY_OCTETS / 2; tile++) {
                const uint4 upper = keys[2 * tile][piece], lower = keys[2 * tile + 1][piece];
                mma_f16(dots[tile], {upper.x, lower.x, upper.y, lower.y}, part.x, part.y);
                mma_f16(dots[tile], {upper.z, lower.z, upper.w, lower.w}, part.z, part.w);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * WARP_KEY_OCTETS; i++)
            scores[i / 4][i % 4] += fmaxf(dots[i / 4][i % 4], 0.0F);
    }
}

/* The rows of one block, counted within the launch: a decode step's segment, or SCORE_ROWS rows of a chunk. */
DEVICE segment rows_to_score(const select_args &args)
{
    if (args.step.kind == STEP_DECODE)
        return segment_of_block(args.step, blockIdx.y);
    const int first_row = (int)blockIdx.y * SCORE_ROWS;
    return {args.step.chunk.sequence, args.step.chunk.position + args.first_row + first_row, first_row,
            min(args.rows - first_row, SCORE_ROWS)};
}

/* Lane l supplies the warp's key l, as a block and its page. */
DEVICE void load_keys(uint4 (&keys)[WARP_KEY_OCTETS][SCORE_PIECES], const select_args &args, int block,
                      const uint8_t *page)
{
    const uint8_t *own = page + args.op.block_keys + key_entry(args.op, block) * SCORE_WIDTH * sizeof(uint16_t);
#pragma unroll
    for (int octet = 0; octet < WARP_KEY_OCTETS; octet++) {
        const uint4 *key = (const uint4 *)pointer_of_lane(own, 8 * octet + lane_index() / 4);
#pragma unroll
        for (int piece = 0; piece < SCORE_PIECES; piece++)
            keys[octet][piece] = key[piece * 4 + lane_index() % 4];
    }
}

/* A block holds the queries of its rows, and strides over the keys. Their pages are looked up an iteration ahead. */
KERNEL(score_blocks, SCORE_THREADS, const select_args &args)
{
    const select_op &op = args.op;
    const segment own = rows_to_score(args);
    const int first_row = own.first_row, rows = own.rows, quad = lane_index() / 4, member = lane_index() % 4;
    const int blocks = rows > 0 ? blocks_to_score(op.selection, own.position + rows - 1) : 0;
    if ((int)blockIdx.x * SCORE_THREADS >= blocks)
        return;
    const int stride = (int)gridDim.x * SCORE_THREADS;
    int lane_block = min(grid_warp_index() * WARP_LANES + lane_index(), blocks - 1);
    const uint8_t *page = page_of_block(args, own.sequence, lane_block);
    stage_queries(op, args.first_row + first_row, rows);

    for (int first = grid_warp_index() * WARP_LANES; first < blocks; first += stride) {
        uint4 keys[WARP_KEY_OCTETS][SCORE_PIECES];
        load_keys(keys, args, lane_block, page);
        lane_block = min(lane_block + stride, blocks - 1);
        page = page_of_block(args, own.sequence, lane_block);
        for (int base = 0; base < rows; base += 8) {
            const uint8_t *query = dynamic_shared() + min(base + quad, rows - 1) * score_query_bytes(op.heads);
            float scores[WARP_KEY_OCTETS / 2][4] = {};
            score_keys(scores, keys, (const uint4 *)query + member, op.heads);
#pragma unroll
            for (int i = 0; i < 2 * WARP_KEY_OCTETS; i++) {
                const int block = first + 8 * (i / 2) + quad, row = base + 2 * member + i % 2;
                if (block < blocks && row < rows)
                    op.scores[(size_t)(first_row + row) * op.max_blocks + block] = scores[i / 4][i % 4];
            }
        }
    }
}

/* The sum of `value` over the block's earlier threads. A second call needs a barrier before it. */
DEVICE int sum_of_earlier_threads(int value)
{
    __shared__ int of_warps[WARP_LANES];
    int running = value;
#pragma unroll
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, running, distance);
        running += lane_index() >= distance ? earlier : 0;
    }
    if (lane_index() == WARP_LANES - 1)
        of_warps[warp_index()] = running;
    __syncthreads();
    return running - value + lanes_sum(lane_index() < warp_index() ? of_warps[lane_index()] : 0);
}

/* Scores are never negative or NaN, so their bits rise with them. The chosen blocks are those above `score`, and the
 * first `ties` that equal it. */
struct score_cut {
    uint32_t score;
    int ties;
};

#define SCORE_BATCH 8  /* loaded at once */
#define HELD_BATCHES 4 /* half of a thread's registers */
#define BATCH_BLOCKS (SCORE_BATCH * WARP_LANES)
#define NO_SCORE (-1.0F)

/* A warp's part of a row. It is read five times, so as much as fits stays in registers. */
struct score_stretch {
    const float *scores;
    int begin, end;
    float held[HELD_BATCHES][SCORE_BATCH];
};

DEVICE void load_scores(float (&batch)[SCORE_BATCH], const score_stretch &own, int first)
{
    load_strided(batch, own.scores, first + lane_index(), WARP_LANES, own.end, NO_SCORE);
}

DEVICE score_stretch load_stretch(const float *scores, int blocks)
{
    const int length = DIVIDE_UP(blocks, (int)blockDim.x) * WARP_LANES, begin = warp_index() * length;
    score_stretch own = {scores, begin, min(begin + length, blocks), {}};
#pragma unroll
    for (int i = 0; i < HELD_BATCHES; i++)
        if (begin + i * BATCH_BLOCKS < own.end)
            load_scores(own.held[i], own, begin + i * BATCH_BLOCKS);
    return own;
}

/* The lanes call visit(score, block) together, for blocks in rising order. */
template <typename Visit> DEVICE void for_own_scores(const score_stretch &own, Visit visit)
{
    const auto visit_batch = [&](const float(&batch)[SCORE_BATCH], int first) {
#pragma unroll
        for (int i = 0; i < SCORE_BATCH; i++)
            visit(batch[i], first + i * WARP_LANES + lane_index());
    };
#pragma unroll
    for (int i = 0; i < HELD_BATCHES; i++)
        if (own.begin + i * BATCH_BLOCKS < own.end)
            visit_batch(own.held[i], own.begin + i * BATCH_BLOCKS);
    for (int first = own.begin + HELD_BATCHES * BATCH_BLOCKS; first < own.end; first += BATCH_BLOCKS) {
        float batch[SCORE_BATCH];
        load_scores(batch, own, first);
        visit_batch(batch, first);
    }
}

/* A score's 31 bits are three digits, of which the highest has a bit more. */
#define DIGIT_BITS 10
#define HIGHEST_SHIFT (2 * DIGIT_BITS)

/* Settles the cut's next digit, the one at `shift`, by counting the scores that share its higher bits. NO_SCORE differs
 * in the sign. */
DEVICE score_cut refine_cut(score_cut cut, int shift, const score_stretch &stretch)
{
    __shared__ int counts[2 << DIGIT_BITS];
    __shared__ score_cut refined;
    const int thread = (int)threadIdx.x, threads = (int)blockDim.x;
    const int digits = (shift == HIGHEST_SHIFT ? 2 : 1) << DIGIT_BITS;
    for (int digit = thread; digit < digits; digit += threads)
        counts[digit] = 0;
    __syncthreads();
    for_own_scores(stretch, [&](float score, int) {
        const uint32_t digit = (__float_as_uint(score) ^ cut.score) >> shift;
        if (digit < (uint32_t)digits)
            atomicAdd(&counts[digit], 1);
    });
    __syncthreads();

    const int share = DIVIDE_UP(digits, threads);
    const int highest = digits - 1 - thread * share, lowest = max(highest - share + 1, 0);
    int own = 0;
    for (int digit = highest; digit >= lowest; digit--)
        own += counts[digit];
    int wanted = cut.ties - sum_of_earlier_threads(own);
    for (int digit = highest; digit >= lowest && wanted > 0; wanted -= counts[digit--])
        if (wanted <= counts[digit])
            refined = {cut.score | (uint32_t)digit << shift, wanted};
    __syncthreads();
    return refined;
}

/* How many of some blocks score above the cut, and how many equal it. */
struct score_counts {
    int above, ties;
};

/* Of the blocks before this warp's stretch. */
DEVICE score_counts count_earlier_blocks(const score_stretch &stretch, float cut)
{
    score_counts own = {0, 0};
    for_own_scores(stretch, [&](float score, int) {
        own.above += score > cut;
        own.ties += score == cut;
    });
    const int above = __shfl_sync(ALL_LANES, sum_of_earlier_threads(own.above), 0);
    __syncthreads();
    return {above, __shfl_sync(ALL_LANES, sum_of_earlier_threads(own.ties), 0)};
}

/* A block for each row. Having found the cut, each warp lists its own stretch of the blocks. */
KERNEL(choose_blocks, MAX_BLOCK_THREADS, const select_args &args)
{
    const selection &chosen = args.op.selection;
    const int row = (int)blockIdx.x;
    const int blocks = blocks_to_score(chosen, place_of_row(&args.step, args.first_row + row).position);
    if (blocks == 0)
        return;
    const score_stretch stretch = load_stretch(args.op.scores + (size_t)row * args.op.max_blocks, blocks);
    score_cut cut = {0, chosen.budget};
#pragma unroll 1
    for (int shift = HIGHEST_SHIFT; shift >= 0; shift -= DIGIT_BITS)
        cut = refine_cut(cut, shift, stretch);

    const float least = __uint_as_float(cut.score);
    score_counts earlier = count_earlier_blocks(stretch, least);
    int32_t *list = chosen.blocks + (size_t)(args.first_row + row) * chosen.budget;
    const uint32_t earlier_lanes = (1U << lane_index()) - 1;
    for_own_scores(stretch, [&](float score, int block) {
        const uint32_t lanes_reaching = __ballot_sync(ALL_LANES, score >= least);
        if (!lanes_reaching)
            return;
        const uint32_t lanes_above = __ballot_sync(ALL_LANES, score > least), lanes_tied = lanes_reaching ^ lanes_above;
        const int above = earlier.above + __popc(lanes_above & earlier_lanes);
        const int ties = earlier.ties + __popc(lanes_tied & earlier_lanes);
        if (score > least || (score == least && ties < cut.ties))
            list[above + min(ties, cut.ties)] = block;
        earlier.above += __popc(lanes_above);
        earlier.ties += __popc(lanes_tied);
    });
}
