/* A request from when it gets a sequence until it ends. */
#pragma once

#include "serving/prefix_cache.h"
#include "serving/reply_output.h"
#include "serving/speculation.h"

struct active_request {
    struct request *request; /* NULL while the sequence is idle */
    int sequence;

    struct prefill prefill;
    bool lags; /* the later stages may still be computing its last chunk */
    struct reply_output output;
    struct speculation speculation;
    size_t checkpointed; /* tokens of the reply */

    /* The prompt and the reply so far, while they are computed again because a remote stage has lost them. */
    struct token_list replay;
    int replays;
};
