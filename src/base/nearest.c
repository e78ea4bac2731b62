#include "base/nearest.h"

#include <string.h>

#include "base/numbers.h"

#define LONGEST_WORD 32

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {0};
    for (size_t i = 0; i <= LONGEST_WORD; i++)
        cost[i][0] = cost[0][i] = i;
    for (size_t i = 1; i <= a_length; i++) {
        for (size_t j = 1; j <= b_length; j++) {
            cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a_length][b_length];
}

void nearest_consider(struct nearest *nearest, const char *candidate)
{
    const size_t typed_length = strlen(nearest->typed), length = strlen(candidate);
    if (typed_length > LONGEST_WORD || length > LONGEST_WORD)
        return;
    size_t distance = edit_distance(nearest->typed, typed_length, candidate, length);
    const size_t allowed = 1 + length / 4, shorter = MIN(typed_length, length);
    /* An abbreviation, or the long form of one, as in "temperature" for "temp". */
    if (shorter >= 3 && strncmp(nearest->typed, candidate, shorter) == 0)
        distance = MIN(distance, allowed);
    if (distance <= allowed && (!nearest->best || distance < nearest->distance)) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}
