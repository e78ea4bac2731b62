/* A decode step's experts, as device/cuda/decode_experts.h lays them out. */
#include "device/cuda/kernels/carrying.cuh"
#include "device/cuda/kernels/collecting.cuh"
#include "device/cuda/kernels/decode_tiles.cuh"
#include "device/cuda/kernels/expert_terms.cuh"

/* What one block works on. */
struct expert_tile {
    const decode_experts_op &op;
    const expert_kind &kind;
    const expert_job *job; /* null for the shared expert, which has no slot and takes all rows */
    const uint8_t *slot;
    int cpu_rows, pick_count;
    int index;
};

/* Some of a job's picks from `first` on, as rows of the input or else by their numbers. */
template <int at_once>
DEVICE tile_inputs take_picks(const expert_tile &own, int first, const activations &from, bool by_row)
{
    static_assert(at_once <= 2, "only two picks are sure to be evenly spaced");
    const auto place_of = [&](int i) {
        return !own.job ? i : by_row ? own.job->picks[i].row : own.job->picks[i].number;
    };
    const int count = min(own.pick_count - first, at_once);
    return {from.values, from.spans, count, place_of(first), place_of(first + count - 1) - place_of(first)};
}

DEVICE float expert_total(const expert_tile &own, expert_part part, int pick, const tile &t, int input, int row)
{
    const expert_shape &shape = own.kind.shape;
    const row_terms finish =
        find_terms(shape.terms[part], shape.parts[part].rows, t.first_row + row, [&] { return own.op.chosen[pick]; });
    return finish(row_total(t, input, row));
}

DEVICE tile start_part(uint8_t *&shared, const expert_tile &own, expert_part part)
{
    const expert_shape &shape = own.kind.shape;
    const auto *data =
        (const uint8_t *)((uintptr_t)own.slot + shape.offsets[part]); // NOLINT(performance-no-int-to-ptr)
    return start_tile(shared, shape.parts[part], data, own.kind.tilings[part], own.index,
                      part == EXPERT_DOWN ? 0 : own.cpu_rows);
}

/* Most jobs have one pick, and would gain nothing from the kernel for more. */
template <int at_once> DEVICE void multiply_picks(const tile &t, const tile_inputs &inputs)
{
    if (at_once > 1 && inputs.count > 1)
        multiply_tile<at_once>(t, inputs);
    else
        multiply_tile<1>(t, {inputs.values, inputs.spans, 1, inputs.first, 0});
}

template <int at_once> DEVICE void compute_hidden(const expert_tile &own)
{
    const expert_kind &kind = own.kind;
    uint8_t *shared = dynamic_shared();
    const tile gate = start_part(shared, own, EXPERT_GATE);
    tile up = start_part(shared, own, EXPERT_UP);
    if (kind.tilings[EXPERT_UP].codebook_bytes == 0)
        up.codebook = gate.codebook;

#pragma unroll 1
    for (int done = 0; done < own.pick_count; done += at_once) {
        const tile_inputs inputs = take_picks<at_once>(own, done, own.op.input, true);
        const tile_inputs picks = take_picks<at_once>(own, done, {}, false);
#pragma unroll 1
        for (int part = EXPERT_GATE; part <= EXPERT_UP; part++)
            multiply_picks<at_once>(tile(part == EXPERT_GATE ? gate : up), inputs);
        for_own_results(gate, inputs.count, [&](int input, int row) {
            const int pick = row_of(picks, input);
            kind.hidden[pick * kind.shape.parts[EXPERT_GATE].rows + gate.first_row + row] =
                apply_glu(kind.shape.glu, expert_total(own, EXPERT_GATE, pick, gate, input, row),
                          expert_total(own, EXPERT_UP, pick, up, input, row));
        });
    }
}

/* Every block quantises the hidden rows for itself, which saves a launch. */
template <int at_once> DEVICE void compute_outputs(const expert_tile &own)
{
    const expert_kind &kind = own.kind;
    uint8_t *shared = dynamic_shared();
    const tile t = start_part(shared, own, EXPERT_DOWN);
    await_previous();

#pragma unroll 1
    for (int done = 0; done < own.pick_count; done += at_once) {
        const tile_inputs hidden = take_picks<at_once>(own, done, {kind.hidden, nullptr, t.cols}, false);
        multiply_picks<at_once>(t, quantize_in_block((q8_span *)shared, hidden, t));
        for_own_results(t, hidden.count, [&](int input, int row) {
            const int pick = row_of(hidden, input);
            kind.outputs[pick * kind.shape.parts[EXPERT_DOWN].rows + t.first_row + row] =
                expert_total(own, EXPERT_DOWN, pick, t, input, row);
        });
    }
}

/* A fetched expert is a phase behind, and even its weights must wait for the previous launch. */
template <int at_once> DEVICE void run_tile(const decode_experts &experts)
{
    const decode_experts_op &op = experts.exchange.experts;
    const int number = (int)blockIdx.y - experts.first_job_row;
    const bool is_shared = number < 0;
    const expert_job *job = op.jobs->list + max(number, 0);
    const int shared_index = (int)((blockIdx.y - experts.first_shared_row) * gridDim.x + blockIdx.x);
    const expert_tile own = {op,
                             experts.kinds[is_shared ? KIND_SHARED : KIND_ROUTED],
                             is_shared ? nullptr : job,
                             is_shared ? nullptr : job->slot,
                             is_shared ? 0 : job->cpu_rows,
                             is_shared ? experts.exchange.rows : job->pick_count,
                             is_shared ? shared_index : (int)blockIdx.x};
    const bool is_fetched = !is_shared && number < op.jobs->fetched;
    const int stage = experts.phase == PHASE_OUTPUTS ? 1 : (int)experts.phase - is_fetched;
    const expert_part part = stage ? EXPERT_DOWN : EXPERT_GATE;
    const int tile_rows = own.kind.tilings[part].rows, first = own.index * tile_rows,
              rows = own.kind.shape.parts[part].rows;
    if (number >= op.jobs->count || stage < 0 || stage > 1 || !tile_rows || first >= rows ||
        (part == EXPERT_GATE && min(first + tile_rows, rows) <= own.cpu_rows))
        return;
    if (is_fetched)
        await_previous();
    if (part == EXPERT_DOWN)
        compute_outputs<at_once>(own);
    else
        compute_hidden<at_once>(own);
}

/* A layer without misses does not wait, and needs the bandwidth itself. */
DEVICE void prefetch_upcoming(const exchange_op &op, int block, int blocks)
{
    if (!op.state->has_misses)
        return;
    for (const auto &matrix : op.upcoming.matrices) {
        const uint32_t share = (uint32_t)matrix.bytes / blocks;
        prefetch_bytes(matrix.data + (size_t)block * share, share);
    }
}

/* The two phases that follow PHASE_CACHED start only once it has waited, so they can read the jobs at once. */
template <int at_once> DEVICE void run_experts(const decode_experts &experts)
{
    const bool is_helper = (int)blockIdx.y < experts.first_shared_row;
    const int helper = (int)blockIdx.x - experts.carriers;
    if (experts.phase == PHASE_CACHED || experts.phase == PHASE_OUTPUTS)
        await_previous();
    if (is_helper && helper < 0 && experts.phase == PHASE_CACHED) {
        carry_gates_and_ups(experts);
    } else if (is_helper && helper < 0) {
        carry_downs(experts);
    } else {
        release_next();
        if (!is_helper)
            run_tile<at_once>(experts);
        else if (helper < experts.collectors)
            collect_results(experts.exchange);
        else if (helper < experts.prefetchers)
            prefetch_upcoming(experts.exchange, helper, experts.prefetchers);
    }
    if (blockIdx.x == 0 && blockIdx.y == 0)
        await_previous();
}

EARLY_KERNEL(experts_of_one_row, REGISTERS_FOR(TWO_BLOCKS_OF(DECODE_MAX_THREADS)), const decode_experts &experts)
{
    run_experts<1>(experts);
}

EARLY_KERNEL(experts_of_rows, REGISTERS_FOR(PAIRS_THREADS), const decode_experts &experts)
{
    run_experts<PICKS_AT_ONCE>(experts);
}
