/* What the files behind include/strata.h share. */
#pragma once

#include "strata.h"

#include "options/options.h"
#include "serving/scheduler.h"

#define NO_SEQUENCE (-1)

struct strata {
    struct engine *engine;
    struct scheduler *scheduler;
    struct token_list tokenized;
    int sequence; /* the engine's number for the caller's sequence; NO_SEQUENCE if replies have taken its place */
    int fed_rows; /* in the last step, if strata_feed made it; otherwise 0 */
};

extern _Thread_local struct error api_error;

/* A failure must have been recorded in api_error. */
enum strata_status api_status(bool ok);

/* The caller's options, or the defaults for NULL. */
bool api_read_options(const struct strata_options *options, struct options *values);

/* For reading only. */
static inline struct token_list borrow_tokens(const int32_t *ids, size_t count)
{
    return (struct token_list){.ids = (int32_t *)ids, .count = count};
}
