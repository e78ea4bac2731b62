#include "experts/share.h"

#include <math.h>
#include <stdbool.h>

#include "base/numbers.h"

/* The remainder is settled when that costs a layer no more than this... */
#define TOLERATED_DELAY 1.1
/* ...and written off at this size, after one turn for the side that is owed it: it may no longer be the slower. */
#define LARGEST_CARRY 32.0

#define MEAN_WEIGHT 0.125
#define LARGEST_JUMP 3.0

static double duration(struct miss_costs costs, int misses, int fetched)
{
    return fmax(fetched * costs.link, (misses - fetched) * costs.cpu);
}

int share_for_link(struct miss_costs costs, int misses, double *carry)
{
    const double share = misses * costs.cpu / (costs.cpu + costs.link);
    const int fewer = (int)share, more = MIN(fewer + 1, misses);
    const int fastest = duration(costs, misses, more) < duration(costs, misses, fewer) ? more : fewer;
    const int settling = *carry + share - fewer >= 0.5 ? more : fewer;
    const double delay = duration(costs, misses, settling) / duration(costs, misses, fastest);
    const bool overdue = fabs(*carry) > LARGEST_CARRY;
    const int fetched = delay <= TOLERATED_DELAY || overdue ? settling : fastest;
    *carry = overdue ? 0 : *carry + share - fetched;
    return fetched;
}

void share_observe(double *mean, double seconds, int experts)
{
    /* One descheduled thread should not move the mean far. */
    *mean += MEAN_WEIGHT * (fmin(fmax(seconds / experts, 1e-9), LARGEST_JUMP * *mean) - *mean);
}
