/* Every setting of the program and the library. One table in options.c yields the parser, the environment variables,
 * --help and the reference page. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The value of a whole-number option that is `auto` or was not given. */
#define OPTION_AUTO (-1)

enum { DEVICE_CPU = -2 }; /* beside OPTION_AUTO and CUDA ordinals from 0 */

struct options {
    /* Loading a model */
    const char *model;    /* a path to a GGUF file */
    int device;           /* --devices */
    size_t vram;          /* 0 for no cap */
    int threads;          /* or OPTION_AUTO */
    int context;          /* or OPTION_AUTO */
    int expert_cache;     /* slots, or OPTION_AUTO */
    int prefill;          /* rows in a prompt chunk, or OPTION_AUTO */
    const char *cpu_tier; /* NULL for the best that the CPU has */
    double link_limit;    /* GB/s; 0 for none */
    bool mmap_experts;
    bool exact;
};

void options_init(struct options *options);
