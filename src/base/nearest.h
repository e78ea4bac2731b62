/* Finds what a mistyped word was meant to be. Start from {.typed = word}, and offer it every candidate. */
#pragma once

#include <stddef.h>

struct nearest {
    const char *typed;
    const char *best; /* NULL while no candidate is close */
    size_t distance;
};

void nearest_consider(struct nearest *nearest, const char *candidate);
