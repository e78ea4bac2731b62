/* The GPU's side of device/cuda/exchange.h. */
#include "device/cuda/kernels/copy.cuh"
#include "device/cuda/kernels/host_wait.cuh"
#include "device/cuda/kernels/routing.cuh"

static_assert(MAX_USED_EXPERTS <= WARP_LANES, "route_and_post has a lane for each of a row's picks");
static_assert(MAX_DECODE_PICKS <= MAX_BLOCK_THREADS, "take_orders has a thread for each pick");
static_assert(MAX_DECODE_PICKS % WARP_LANES == 0, "take_orders runs whole warps, and each thread fills in `chosen`");
static_assert(MAX_DECODE_ROWS <= WARP_LANES, "take_orders may have one warp, and needs a thread for each row");

KERNEL(set_deadline, 1, const deadline_op &op)
{
    op.state->deadline = nanoseconds() + op.nanoseconds;
    op.state->failed = 0;
}

DEVICE uint8_t *slot_at(const exchange_op &op, int32_t place)
{
    return place == PLACE_ABSENT ? nullptr : op.arena + (size_t)place * PLACE_BYTES;
}

/* Where a job finds its weights. */
struct job_weights {
    uint8_t *slot;
    const uint8_t *sources[EXPERT_PARTS];
    int cpu_rows;
};

DEVICE void store_job(expert_job &job, const job_weights &weights, int pick_count)
{
    job.slot = weights.slot;
#pragma unroll
    for (int part = 0; part < EXPERT_PARTS; part++)
        job.sources[part] = weights.sources[part];
    job.cpu_rows = weights.cpu_rows;
    job.pick_count = pick_count;
}

DEVICE void post_input(const exchange_op &op, size_t row)
{
    const activations &from = op.experts.input, &to = op.mailbox.input;
    const size_t spans = span_count(from.width), width = from.width;
    if (op.post_spans)
        copy_bytes(to.spans + row * spans, from.spans + row * spans, spans * sizeof(q8_span), threadIdx.x, blockDim.x);
    if (op.post_values)
        copy_bytes(to.values + row * width, from.values + row * width, width * sizeof(float), threadIdx.x, blockDim.x);
    __syncthreads();
    if (threadIdx.x == 0)
        store_flag(&op.post->has_input[row], 1);
}

DEVICE void prepare_input(const exchange_op &op, size_t row)
{
    await_previous();
    for (int span = warp_index(); op.quantizes && span < span_count(op.experts.input.width); span += block_warps())
        quantize_stored_span(op.experts.input, row, span);
    __syncthreads();
    if (op.post)
        post_input(op, row);
}

/* For each row, one block routes and another prepares the input. */
EARLY_KERNEL(route_and_post, INPUT_THREADS, const exchange_op &op)
{
    constexpr int sector_places = 8;
    const int32_t *places = op.places + op.first_id;
    release_next();
    if (blockIdx.y == 1)
        return prepare_input(op, blockIdx.x);
    if (warp_index() > 0)
        return;
    for (int expert = lane_index() * sector_places; expert < op.route.expert_count;
         expert += WARP_LANES * sector_places)
        prefetch(places + expert);
    await_previous();
    int32_t place = PLACE_ABSENT;
    route_row(op.route, [&](int pick, int expert) {
        if (op.post)
            store_word(&op.post->chosen[pick], expert);
        place = places[expert];
    });
    const int pick = (int)blockIdx.x * op.route.used + lane_index();
    if (lane_index() < op.route.used) {
        expert_job &job = op.state->jobs.list[pick];
        store_job(job, {slot_at(op, place), {}, 0}, 1);
        job.picks[0] = {(uint16_t)pick, (uint16_t)blockIdx.x};
    }
    if (pick == 0)
        op.state->jobs.fetched = 0, op.state->jobs.count = op.rows * op.route.used;
}

/* Calls visit(number, row) for each pick of an expert, in order. */
template <typename Visit>
DEVICE void for_picks_of(int expert, const exchange_op &op, const int32_t *chosen, Visit visit)
{
    for (int row = 0, first = 0; row < op.rows; row++, first += op.route.used) {
        int found = -1;
#pragma unroll 4
        for (int other = first; other < first + op.route.used; other++)
            found = chosen[other] == expert ? other : found;
        if (found >= 0)
            visit(found, row);
    }
}

/* Gives a missed pick's job its slot and sources, if it crosses the link. Returns whether it is the CPU's instead. */
DEVICE bool take_order(job_weights &job, const exchange_op &op, int pick, int expert)
{
    /* The words are asked for at once, so that they take one round trip. */
    order mine;
    division divided;
    uint64_t source;
    const auto has_order = [&] {
        mine.word = load_word(&op.post->orders[pick].word);
        source = load_word(&op.post->sources[pick]);
        divided.word = load_word(&op.post->divided.word);
        return mine.word != ORDER_PENDING && divided.word != ORDER_PENDING &&
               (mine.fields.place == PLACE_ABSENT || source != SOURCE_PENDING);
    };
    if (!await_host(op, has_order))
        return false;
    if (mine.fields.evicted >= 0)
        op.places[mine.fields.evicted] = PLACE_ABSENT;
    if (mine.fields.place == PLACE_ABSENT)
        return true;
    job.slot = slot_at(op, mine.fields.place);
    job.cpu_rows = divided.fields.expert == expert ? divided.fields.cpu_rows : 0;
    if (!job.cpu_rows)
        op.places[op.first_id + expert] = mine.fields.place; /* for the layer's next visit */
#pragma unroll
    for (int part = 0; part < EXPERT_PARTS; part++)
        job.sources[part] = source_part(&op.sources, source, part);
    return false;
}

/* Makes one job of all the picks of each expert that the GPU computes, and lists those that fetch first. */
KERNEL(take_orders, MAX_DECODE_PICKS, const exchange_op &op)
{
    __shared__ int32_t chosen[MAX_DECODE_PICKS];
    __shared__ uint32_t cpu_ranks[MAX_DECODE_ROWS];
    __shared__ int fetched, cached;
    expert_jobs &jobs = op.state->jobs;
    const int pick = (int)threadIdx.x, picks = op.rows * op.route.used;
    job_weights job = {pick < picks ? jobs.list[pick].slot : nullptr, {}, 0};
    chosen[pick] = pick < picks ? op.route.experts[pick] : -1;
    if (pick < MAX_DECODE_ROWS)
        cpu_ranks[pick] = 0;
    if (pick == 0)
        fetched = cached = 0;
    __syncthreads();

    /* An expert's job is that of its first pick. */
    int first = pick;
    if (pick < picks)
        for_picks_of(chosen[pick], op, chosen, [&](int number, int) { first = min(first, number); });
    const bool missed = pick < picks && !job.slot;
    if (missed && op.post && take_order(job, op, pick, chosen[pick]))
        atomicOr(&cpu_ranks[pick / op.route.used], 1U << pick % op.route.used);
    const bool is_job = job.slot && first == pick, fetches = job.sources[0] != nullptr;
    const int index = is_job ? atomicAdd(fetches ? &fetched : &cached, 1) : 0;
    const bool has_misses = __syncthreads_or(missed);
    if (is_job) {
        expert_job &stored = jobs.list[fetches ? index : fetched + index];
        int count = 0;
        for_picks_of(chosen[pick], op, chosen, [&](int number, int row) {
            stored.picks[count++] = {(uint16_t)number, (uint16_t)row};
        });
        store_job(stored, job, count);
    }
    if (pick < MAX_DECODE_ROWS)
        op.state->cpu_ranks[pick] = cpu_ranks[pick];
    if (pick == 0) {
        jobs.fetched = fetched, jobs.count = fetched + cached;
        op.state->has_misses = has_misses;
        op.state->fetch_start = nanoseconds();
    }
}
