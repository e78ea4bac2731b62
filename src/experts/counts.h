/* Routed experts, one for each row that chose one, by where they were found. */
#pragma once

#include <stdint.h>

struct expert_counts {
    uint64_t hits;     /* in the GPU's cache */
    uint64_t fetched;  /* a miss that crossed the link */
    uint64_t computed; /* a miss that the CPU computed */
};
