#include "experts/miss_split.h"

#include <math.h>
#include <stdbool.h>

#include "base/numbers.h"

/* Whole experts seldom divide evenly, so the remainder is carried from layer to layer. It is settled in a layer that
 * this makes at most 10% slower than its fastest split would be. */
#define TOLERATED_DELAY 1.1

/* When one side is owed this many experts, it gets one whatever the delay, and the rest is written off. That measures
 * the side again, since it may not be the slower one any more. */
#define LARGEST_CARRY 32.0

/* The weight of a new measurement in a running mean, and the most times the mean that it counts as: one descheduled
 * thread should not move the mean far. */
#define MEAN_WEIGHT 0.125
#define LARGEST_JUMP 3.0

static double duration(struct miss_costs costs, int misses, int fetched)
{
    return fmax(fetched * costs.link, (misses - fetched) * costs.cpu);
}

int miss_split_for_link(struct miss_costs costs, int misses, double *carry)
{
    const double ideal = misses * costs.cpu / (costs.cpu + costs.link);
    const int fewer = (int)ideal, more = MIN(fewer + 1, misses);
    const int fastest = duration(costs, misses, more) < duration(costs, misses, fewer) ? more : fewer;
    const int settling = *carry + ideal - fewer >= 0.5 ? more : fewer;
    const double delay = duration(costs, misses, settling) / duration(costs, misses, fastest);
    const bool overdue = fabs(*carry) > LARGEST_CARRY;
    const int fetched = delay <= TOLERATED_DELAY || overdue ? settling : fastest;
    *carry = overdue ? 0 : *carry + ideal - fetched;
    return fetched;
}

void miss_cost_observe(double *mean, double seconds, int experts)
{
    *mean += MEAN_WEIGHT * (fmin(fmax(seconds / experts, 1e-9), LARGEST_JUMP * *mean) - *mean);
}
