/* How a recorded decode step gets at its experts with no call from the host in between.
 *
 * For each layer the GPU routes, looks the picks up in a table of places, and posts them and their input to host
 * memory. If there are misses it waits for orders, which send each over the link, leave it to the CPU, or divide
 * it between the two. It computes the hits meanwhile, and collects the CPU's results.
 *
 * So a layer's post holds the GPU's question (the picks) and the host's answer (an order for each miss). The mailbox
 * holds their payload: the experts' input on its way to the CPU, and the CPU's results on their way back.
 *
 * A GPU that has waited too long gives up, and runs the rest of the step on whatever its memory holds. Under a watchdog
 * that happens soon, and the step is repeated: see experts/decode_watchdog.c. */
#pragma once

#include "device/cuda/expert_jobs.h"
#include "device/fused_experts.h"

/* A place is the offset of a slot in the arena. */
#define PLACE_BYTES 256
#define PLACE_ABSENT (-1)

/* Long enough for a hard disk to deliver a layer's misses. */
#define EXCHANGE_TIMEOUT_SECONDS 30

/* What is to happen to one missed pick. It crosses the link as one word. */
union order {
    struct {
        int32_t place;   /* PLACE_ABSENT if the CPU computes it */
        int32_t evicted; /* an entry of the table of places to clear, or -1 */
    } fields;
    uint64_t word;
};

/* The one miss of a layer that may be divided: the CPU computes its first hidden values, and the rest of its weights
 * cross the link. */
union division {
    struct {
        int32_t expert; /* or -1 */
        int32_t cpu_rows;
    } fields;
    uint64_t word;
};

/* Picks, orders, sources and the division are their own flags, which spares each a round trip. The host sets these
 * before each step.
 */
#define PICK_PENDING (-1)
#define ORDER_PENDING 0xfffffffefffffffeULL
#define SOURCE_PENDING UINT64_MAX

/* Where a layer's experts lie in host memory, given the number that the host calls an expert's source. */
struct source_map {
    uint64_t starts[EXPERT_PARTS], strides[EXPERT_PARTS];
};

ANY_DEVICE const uint8_t *source_part(const struct source_map *map, uint64_t source, int part)
{
    return (const uint8_t *)(map->starts[part] + source * map->strides[part]); // NOLINT(performance-no-int-to-ptr)
}

/* In host memory, one for each visit to a layer. What each side writes has cache lines to itself. */
struct layer_post {
    int32_t chosen[MAX_DECODE_PICKS];
    uint32_t has_input[MAX_DECODE_ROWS];
    uint32_t fetch_nanoseconds;
    uint32_t gap_before[15];
    union order orders[MAX_DECODE_PICKS];
    uint64_t sources[MAX_DECODE_PICKS]; /* of the experts that are to cross the link */
    union division divided;             /* pending as an order is */
    uint32_t computed;
    uint32_t pace_nanoseconds; /* the fetch may not end sooner */
    uint32_t gap_after[12];
};
static_assert(offsetof(struct layer_post, orders) % 64 == 0 && sizeof(struct layer_post) % 64 == 0,
              "the gaps must fill the cache lines");

/* In host memory, used by one layer at a time. */
struct mailbox {
    struct activations input; /* only the forms that the layer's experts read are written */
    float *outputs;           /* by pick */
    const float *hidden;      /* a row for each of the CPU's picks, and then for those of the divided expert */
    uint32_t *timed_out;
};

/* In the GPU's memory: what one layer's kernels pass on. */
struct exchange_state {
    struct expert_jobs jobs;
    uint32_t cpu_ranks[MAX_DECODE_ROWS]; /* a bit for each of a row's picks that the CPU computes */
    uint64_t fetch_start;
    uint64_t deadline; /* under a watchdog, for all of a step's waits; otherwise 0 */
    uint32_t has_misses;
    uint32_t failed; /* after one timeout nothing waits again */
};
static_assert(MAX_USED_EXPERTS <= 32, "cpu_ranks has a bit for each of a row's picks");

struct exchange_op {
    int rows;
    struct route_op route;
    struct decode_experts_op experts;
    bool quantizes; /* the experts' input, while it routes */

    uint8_t *arena;
    int32_t *places; /* by layer and expert */
    int first_id;    /* this layer's first entry */
    struct exchange_state *state;

    /* Unless every expert is resident. */
    struct layer_post *post;
    struct mailbox mailbox;
    bool post_values, post_spans;
    bool is_paced;
    struct source_map sources;
    struct upcoming_weights upcoming;
};

/* A row's input has a block of these, and its routing uses one warp of another. */
#define INPUT_THREADS 384

struct deadline_op {
    struct exchange_state *state;
    uint64_t nanoseconds; /* from now */
};

#ifndef __cplusplus
struct gpu;

/* Under a watchdog, before each step. */
void cuda_exchange_set_deadline(struct gpu *gpu, struct exchange_state *state);

/* Work that is queued between the two hides the host's answer. Only the second waits for it. `shared` may be NULL. */
void cuda_exchange_route(struct gpu *gpu, const struct exchange_op *op);
void cuda_exchange_finish(struct gpu *gpu, const struct step *step, const struct exchange_op *op,
                          const struct shared_expert *shared);
#endif
