/* How a reply is to be sampled, and where it is to end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/option_types.h"

#define MAX_TEMPERATURE 100.0
#define MIN_REPEAT_PENALTY 0.01
#define MAX_REPEAT_PENALTY 100.0

/* A real that was not given is NaN, and a whole number OPTION_AUTO, until the model's defaults fill them in. */
struct sampling {
    double temperature, top_p, min_p;
    double repeat_penalty, presence_penalty, frequency_penalty;
    int top_k, repeat_last_n;
    int64_t seed;
};

struct reply_options {
    struct sampling sampling;
    int max_tokens; /* or OPTION_AUTO */
    bool ignore_eos;
    struct option_list stops;
};
