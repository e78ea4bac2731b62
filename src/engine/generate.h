/* From a prompt to a reply: the one loop behind run, bench, the server and the library. */
#pragma once

#include "engine/engine.h"

struct generation {
    struct token_list prompt;   /* borrowed */
    struct reply_options reply; /* sampling that was not given takes the model's defaults */
    bool reuse_prefix;          /* skip the start of the prompt that the engine already holds */

    /* Either may be NULL, and returns false to cancel. on_prompt comes before each step of the prompt. on_token comes
     * for each new token, with the valid UTF-8 that has become certain: often nothing, and never a control token. */
    bool (*on_prompt)(void *context, size_t done, size_t total);
    bool (*on_token)(void *context, int32_t id, const char *text, size_t length);
    void *context;
};

enum finish { FINISH_END_TOKEN, FINISH_STOP_STRING, FINISH_MAX_TOKENS, FINISH_CONTEXT_FULL, FINISH_CANCELLED };

/* The tokens fed, and the time of their steps and of sampling. Time in callbacks does not count. */
struct phase {
    size_t tokens;
    double seconds;
    struct expert_counts experts;
};

struct generation_result {
    enum finish finish;
    size_t cached;    /* prompt tokens that the engine already held */
    size_t generated; /* the first comes from the prompt's last step, and each other from a decode step */
    struct phase prompt, decode;
    size_t disk_bytes; /* read meanwhile */
};

/* Refuse a prompt that is empty or longer than the context; the second also checks its ids. Any thread may call. */
bool generate_check_length(size_t count, int context, struct error *err);
bool generate_check_prompt(const struct engine_info *info, const struct token_list *prompt, struct error *err);

/* Cancelling is no failure, and the engine keeps what it has read. A model with no usable tokenizer gives no text. */
bool generate_reply(struct engine *engine, const struct generation *request, struct generation_result *result,
                    struct error *err);

/* Tokens a second, and the share of routed experts that were in the GPU's cache. 0 for an empty phase. */
double phase_speed(const struct phase *phase);
double phase_hit_rate(const struct phase *phase);

/* Logs the speeds and, for an engine with an expert cache, where the prompt's experts ran and the decode hit rate. */
void generate_log_result(const struct engine_info *info, const struct generation_result *result);
