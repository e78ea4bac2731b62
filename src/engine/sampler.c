#include "engine/sampler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

/* One vectorised pass finds the peak of each block of logits. All later work skips the blocks that are too low. */
#define BLOCK 256
#define LANES 16

/* A million tokens that are each e^-30 times as likely as the best would together be drawn once in ten million. */
#define NEGLIGIBLE_LOG_ODDS 30.0

struct candidate {
    int32_t id;
    float logit, weight;
};

struct sampler {
    struct sampling settings;
    int vocabulary, blocks;
    float *penalised;             /* [vocabulary] */
    int *uses;                    /* [vocabulary], zero between calls */
    float *peaks;                 /* [blocks] */
    struct candidate *candidates; /* [vocabulary] */
};

struct sampler *sampler_create(const struct sampling *settings, int vocabulary, struct error *err)
{
    struct sampler *sampler = malloc(sizeof *sampler);
    if (sampler) {
        const size_t count = (size_t)vocabulary, blocks = DIVIDE_UP(count, BLOCK);
        *sampler = (struct sampler){
            .settings = *settings,
            .vocabulary = vocabulary,
            .blocks = (int)blocks,
            .penalised = malloc(count * sizeof(float)),
            .uses = calloc(count, sizeof(int)),
            .peaks = malloc(blocks * sizeof(float)),
            .candidates = malloc(count * sizeof(struct candidate)),
        };
        if (sampler->penalised && sampler->uses && sampler->peaks && sampler->candidates)
            return sampler;
    }
    sampler_destroy(sampler);
    (void)error_no_memory(err, "the sampler");
    return NULL;
}

void sampler_destroy(struct sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->penalised);
    free(sampler->uses);
    free(sampler->peaks);
    free(sampler->candidates);
    free(sampler);
}

static const float *apply_penalties(struct sampler *sampler, const float *logits, const struct token_list *history)
{
    const struct sampling *s = &sampler->settings;
    if (s->repeat_penalty == 1 && s->presence_penalty == 0 && s->frequency_penalty == 0)
        return logits;
    memcpy(sampler->penalised, logits, (size_t)sampler->vocabulary * sizeof *logits);
    const size_t first = history->count - MIN(history->count, (size_t)s->repeat_last_n);
    for (size_t i = first; i < history->count; i++)
        sampler->uses[history->ids[i]]++;
    for (size_t i = first; i < history->count; i++) {
        const int32_t id = history->ids[i];
        if (!sampler->uses[id])
            continue;
        const double scaled = logits[id] > 0 ? logits[id] / s->repeat_penalty : logits[id] * s->repeat_penalty;
        sampler->penalised[id] = (float)(scaled - s->presence_penalty - s->frequency_penalty * sampler->uses[id]);
        sampler->uses[id] = 0;
    }
    return sampler->penalised;
}

/* Ignores NaNs, as MAX does in its first operand. */
static float peak_of(const float *values, int count)
{
    float peak = -INFINITY;
    for (int i = 0; i < count; i++)
        peak = MAX(values[i], peak);
    return peak;
}

/* peak_of for a whole block, in independent lanes so that the compiler may use vectors. */
static float peak_of_block(const float *values)
{
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        float peak = -INFINITY;
#pragma GCC unroll 16
        for (int i = 0; i < BLOCK; i += LANES)
            peak = MAX(values[i + lane], peak);
        lanes[lane] = peak;
    }
    return peak_of(lanes, LANES);
}

/* Fills in the blocks' peaks, and returns the id of the highest logit. */
static int32_t find_best(struct sampler *sampler, const float *logits)
{
    int best_block = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        const int first = block * BLOCK, left = sampler->vocabulary - first;
        sampler->peaks[block] = left >= BLOCK ? peak_of_block(logits + first) : peak_of(logits + first, left);
        if (sampler->peaks[block] > sampler->peaks[best_block])
            best_block = block;
    }
    for (int32_t id = best_block * BLOCK; id < sampler->vocabulary; id++)
        if (logits[id] == sampler->peaks[best_block])
            return id;
    return 0; /* all NaN */
}

static bool ranks_before(struct candidate a, struct candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static void swap(struct candidate *a, struct candidate *b)
{
    const struct candidate was_a = *a;
    *a = *b;
    *b = was_a;
}

/* Moves to the front the fewest best candidates whose weights reach `needed`, and returns their number. The worst of
 * them comes last. A quickselect, so the work is linear. */
static int keep_best(struct candidate *candidates, int count, double needed)
{
    int low = 0, high = count; /* those before `low` are kept, and those from `high` on are dropped */
    while (low < high) {
        struct candidate *pivot = &candidates[high - 1];
        swap(&candidates[low + (high - low) / 2], pivot);
        int split = low;
        double better = 0;
        for (int i = low; i < high - 1; i++) {
            if (ranks_before(candidates[i], *pivot)) {
                better += candidates[i].weight;
                swap(&candidates[i], &candidates[split++]);
            }
        }
        swap(&candidates[split], pivot);
        if (better >= needed) {
            high = split;
        } else {
            needed -= better + candidates[split].weight;
            low = split + 1;
            if (needed <= 0)
                break;
        }
    }
    return low;
}

/* At least k logits reach the k-th highest peak, so nothing below it is in the top k. */
static float top_k_bound(struct sampler *sampler)
{
    const int k = sampler->settings.top_k;
    if (k == 0 || k > sampler->blocks)
        return -INFINITY;
    for (int block = 0; block < sampler->blocks; block++)
        sampler->candidates[block] = (struct candidate){block, sampler->peaks[block], 1};
    return sampler->candidates[keep_best(sampler->candidates, sampler->blocks, k) - 1].logit;
}

static int gather_top_k(struct sampler *sampler, const float *logits, float best)
{
    const float negligible = (float)(best - NEGLIGIBLE_LOG_ODDS * sampler->settings.temperature);
    const float lowest = fmaxf(negligible, top_k_bound(sampler));
    int count = 0;
    for (int block = 0; block < sampler->blocks; block++) {
        if (sampler->peaks[block] < lowest)
            continue;
        const int end = MIN((block + 1) * BLOCK, sampler->vocabulary);
        for (int32_t id = block * BLOCK; id < end; id++)
            if (logits[id] >= lowest)
                sampler->candidates[count++] = (struct candidate){id, logits[id], 1};
    }
    return sampler->settings.top_k ? keep_best(sampler->candidates, count, sampler->settings.top_k) : count;
}

/* The finaliser of SplitMix64. */
static uint64_t scramble(uint64_t x)
{
    x += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
}

/* A race: each candidate arrives after an exponential time whose rate is its weight, and the first wins. Unlike a walk
 * along cumulative sums, it needs no order, and a slight change to the logits seldom changes the winner. */
static int32_t draw(const struct candidate *candidates, int count, double least_weight, uint64_t key)
{
    int32_t winner = 0;
    double earliest = INFINITY;
    for (int i = 0; i < count; i++) {
        const struct candidate c = candidates[i];
        const double uniform = ((double)(scramble(key + (uint64_t)c.id) >> 12) + 0.5) * 0x1p-52;
        /* -log(1 - u) exceeds u, which spares most logarithms. */
        if (c.weight < least_weight || uniform >= earliest * c.weight)
            continue;
        const double arrival = -log1p(-uniform) / c.weight;
        if (arrival < earliest) {
            earliest = arrival;
            winner = c.id;
        }
    }
    return winner;
}

int32_t sampler_pick(struct sampler *sampler, const float *logits, const struct token_list *history)
{
    const struct sampling *s = &sampler->settings;
    logits = apply_penalties(sampler, logits, history);
    const int32_t best_id = find_best(sampler, logits);
    const float best = logits[best_id];
    if (s->temperature == 0 || s->top_p == 0 || !isfinite(best))
        return best_id;

    struct candidate *candidates = sampler->candidates;
    int count = gather_top_k(sampler, logits, best);
    double total = 0;
    for (int i = 0; i < count; i++) {
        candidates[i].weight = expf((float)(((double)candidates[i].logit - best) / s->temperature));
        total += candidates[i].weight;
    }
    if (s->top_p < 1)
        count = keep_best(candidates, count, s->top_p * total);
    return draw(candidates, count, s->min_p, scramble(scramble((uint64_t)s->seed) + history->count));
}
