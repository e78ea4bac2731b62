/* The GPU's side of device/cuda/exchange.h. */
#include "device/cuda/exchange.h"
#include "device/cuda/kernels/copy.cuh"

/* One thread waits for the whole block. False if the host never answered. */
DEVICE bool await_host(const exchange_op &op, const uint32_t *flag)
{
    bool raised = false;
    if (threadIdx.x == 0 && !load_flag(&op.state->failed)) {
        const uint32_t ticket = op.step.cursor->ticket;
        const uint64_t deadline = nanoseconds() + EXCHANGE_TIMEOUT_SECONDS * 1000000000ULL;
        while (load_flag(flag) != ticket && nanoseconds() < deadline)
            spin_pause();
        raised = nanoseconds() < deadline;
        if (!raised) {
            store_flag(&op.state->failed, 1);
            store_flag(op.mailbox.timed_out, 1);
        }
    }
    return __syncthreads_or(raised);
}

DEVICE uint8_t *slot_at(const exchange_op &op, int32_t place)
{
    return place == PLACE_ABSENT ? nullptr : op.arena + (size_t)place * PLACE_BYTES;
}

KERNEL(find_hits, WINDOW_PICKS, exchange_op op)
{
    const int pick = (int)threadIdx.x;
    if (pick < op.step.rows * op.shape.used)
        op.state->hit_slots[pick] = slot_at(op, op.places[op.first_id + op.chosen[pick]]);
}

DEVICE void post_input(const exchange_op &op)
{
    const size_t rows = op.step.rows;
    if (op.post_spans)
        copy_bytes(op.mailbox.input.spans, op.input.spans, rows * span_count(op.input.width) * sizeof(q8_span),
                   threadIdx.x, blockDim.x);
    if (op.post_values)
        copy_bytes(op.mailbox.input.values, op.input.values, rows * op.input.width * sizeof(float), threadIdx.x,
                   blockDim.x);
}

/* Evicted experts are never this layer's picks, so clearing their places does not disturb find_hits. */
KERNEL(post_routing, WINDOW_PICKS, exchange_op op)
{
    const int pick = (int)threadIdx.x, picks = op.step.rows * op.shape.used;
    bool missed = false;
    if (pick < picks) {
        const int32_t expert = op.chosen[pick];
        op.post->chosen[pick] = expert;
        missed = op.places[op.first_id + expert] == PLACE_ABSENT;
    }
    const bool any_missed = __syncthreads_or(missed);
    if (any_missed)
        post_input(op);
    __syncthreads();
    if (pick == 0)
        store_flag(&op.post->posted, op.step.cursor->ticket);

    const bool answered = any_missed && await_host(op, &op.post->ordered);
    order mine = {{nullptr, nullptr, nullptr}, PLACE_ABSENT, -1};
    if (answered && missed)
        mine = op.mailbox.orders[pick];
    const uint32_t pace = answered && pick == 0 ? op.post->pace_nanoseconds : 0;
    if (pick < picks) {
        op.state->fetched_slots[pick] = slot_at(op, mine.place);
        op.state->on_cpu[pick] = missed && mine.place == PLACE_ABSENT;
        for (int part = 0; part < EXPERT_PARTS; part++)
            op.state->sources[pick][part] = mine.parts[part];
        if (mine.evicted >= 0)
            op.places[mine.evicted] = PLACE_ABSENT;
    }
    const bool fetching = __syncthreads_or(mine.parts[0] != nullptr);
    if (pick == 0) {
        op.state->fetching = fetching;
        op.state->fetch_start = nanoseconds();
        op.state->pace_nanoseconds = pace;
    }
}

KERNEL(fetch_experts, 256, exchange_op op)
{
    const exchange_state &state = *op.state;
    if (!state.fetching)
        return;
    for (int pick = 0; pick < op.step.rows * op.shape.used; pick++)
        if (state.sources[pick][0])
            copy_expert(op.shape, const_cast<uint8_t *>(state.fetched_slots[pick]), state.sources[pick]);
    /* All threads share every part, so the first ends close enough to the last to time the link. */
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        while (nanoseconds() - state.fetch_start < state.pace_nanoseconds)
            spin_pause();
        op.post->fetch_nanoseconds = (uint32_t)(nanoseconds() - state.fetch_start);
    }
}

KERNEL(collect_outputs, 256, exchange_op op)
{
    const size_t pick = blockIdx.x, width = op.input.width;
    if (op.state->on_cpu[pick] && await_host(op, &op.post->computed))
        copy_bytes(op.outputs + pick * width, op.mailbox.outputs + pick * width, width * sizeof(float), threadIdx.x,
                   blockDim.x);
}
