#include "experts/chunk_policy.h"

#include <math.h>

#include "base/numbers.h"

/* The way that is not chosen looks this much faster each time. So it is tried again later, and sooner if it lost
 * narrowly. */
#define FADING 0.99

/* The weights of a new measurement in the running means, and the most by which one may differ from its prediction. */
#define SCORE_WEIGHT 0.5
#define COST_WEIGHT 0.25
#define LARGEST_SURPRISE 2.0

enum chunk_way chunk_plain_way(int rows)
{
    return rows < STAGING_LIMIT ? CHUNK_STAGED : CHUNK_STREAMED;
}

/* Two buckets for each doubling. */
static double *scores_for(struct chunk_policy *policy, int rows)
{
    return policy->scores[MIN((int)(2 * log2(rows)), POLICY_BUCKETS - 1)];
}

enum chunk_way chunk_policy_choose(struct chunk_policy *policy, int rows, double link_seconds_per_byte)
{
    const enum chunk_way plain = chunk_plain_way(rows);
    if (policy->share == SHARE_OFF)
        return plain;
    if (policy->share != SHARE_AUTO)
        return CHUNK_SHARED;
    /* The plain way sends every byte, so it is not even tried while a CPU share beats the link. */
    double *scores = scores_for(policy, rows);
    const bool shared = scores[CHUNK_SHARED] <= fmax(scores[plain], link_seconds_per_byte);
    scores[shared ? plain : CHUNK_SHARED] *= FADING;
    return shared ? CHUNK_SHARED : plain;
}

void chunk_policy_observe(struct chunk_policy *policy, int rows, enum chunk_way way, double seconds,
                          size_t absent_bytes)
{
    if (!absent_bytes)
        return;
    double *score = &scores_for(policy, rows)[way];
    const double measured = seconds / (double)absent_bytes;
    *score = *score > 0 ? *score + SCORE_WEIGHT * (measured - *score) : measured;
}

int chunk_policy_cpu_experts(const struct chunk_policy *policy, const int *rows, int count,
                             struct cpu_share_costs costs)
{
    if (policy->share != SHARE_AUTO)
        return (int)lround(policy->share * count);
    double cpu = 0, link = count * costs.link_expert, shortest = link;
    int best = 0;
    for (int i = 0; i < count && cpu < shortest; i++) {
        cpu += costs.cpu.expert + rows[i] * costs.cpu.pick;
        link += rows[i] * costs.link_pick - costs.link_expert;
        if (fmax(cpu, link) < shortest) {
            shortest = fmax(cpu, link);
            best = i + 1;
        }
    }
    return best;
}

/* Each term is corrected in proportion to its part of the prediction. Measurements differ in their rows for each
 * expert, which separates the two terms. */
void expert_cost_observe(struct expert_cost *cost, int experts, int picks, double seconds)
{
    const double fixed = experts * cost->expert, predicted = fixed + picks * cost->pick;
    const double surprise = fmin(fmax(seconds / predicted, 1 / LARGEST_SURPRISE), LARGEST_SURPRISE);
    cost->expert *= pow(surprise, COST_WEIGHT * fixed / predicted);
    cost->pick *= pow(surprise, COST_WEIGHT * (1 - fixed / predicted));
}

void expert_cost_fade(struct expert_cost *cost)
{
    cost->expert *= FADING;
    cost->pick *= FADING;
}
