/* One decode step of several conversations: verify their drafts, write what was right, commit, and draft again. */
#pragma once

#include "serving/draft_policy.h"
#include "serving/output.h"

/* A conversation that decodes. All but `writer` and `sequence` starts as zero. */
struct decoder {
    struct writer writer;
    int sequence;

    int32_t drafts[MAX_DECODE_ROWS - 1]; /* of what follows the writer's `next` */
    int draft_count;
    enum draft_source source;

    /* The first token of a lookup is judged by the next sample, at no cost, even if it is not drafted. */
    int match_length;
    int32_t match_token;
};

/* Each writer gets at least one token, or fails; if a sequence is lost, none does either. Returns the step's seconds.
 */
double decode_step(struct engine *engine, struct draft_policy *policy, struct decoder *const *decoders, int count);
