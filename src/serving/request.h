/* From a prompt to a reply: what run, bench, the server and the library ask of the scheduler, and what they get. */
#pragma once

#include "engine/engine.h"
#include "serving/prefix_cache/owner.h"
#include "serving/sampler.h"

struct generation {
    struct token_list prompt;   /* borrowed */
    struct reply_options reply; /* sampling that was not given takes the model's defaults */
    bool use_cache;             /* resume from the prefix cache, and add to it */

    /* Either may be NULL, and returns false to cancel. on_prompt comes before each step of the prompt. on_token comes
     * for each new token, with the valid UTF-8 that has become certain: often nothing, and never a control token. */
    bool (*on_prompt)(void *context, size_t done, size_t total);
    bool (*on_token)(void *context, int32_t id, const char *text, size_t length);
    void *context;

    const struct logit_bias *biases; /* borrowed */
    size_t bias_count;
    struct guide guide; /* all zero for none */

    struct token_list stop_tokens; /* borrowed; each ends the reply, and reaches on_token as the model's end token */
    int min_tokens;                /* no end token or stop token comes before this many */

    /* May be NULL. Comes just before each on_token, with the same context. */
    void (*on_logprobs)(void *context, const struct logprobs *logprobs);
    int top_logprobs; /* up to MAX_TOP_LOGPROBS */

    struct owner owner; /* of what it finds in the cache, and leaves there */
};

enum finish { FINISH_END_TOKEN, FINISH_STOP_STRING, FINISH_MAX_TOKENS, FINISH_CONTEXT_FULL, FINISH_CANCELLED };

/* The tokens fed and kept, and the cost of their steps with sampling, committing and drafting. Time in callbacks and in
 * other requests' steps does not count. */
struct phase {
    size_t tokens;
    double seconds;
    double own_seconds; /* with each step's time divided among its conversations */
    struct expert_counts experts;
    size_t disk_bytes;
};

struct generation_result {
    enum finish finish;
    int sequence;             /* in which it ran */
    size_t cached;            /* prompt tokens that were not read again */
    size_t generated;         /* the first comes from the prompt's last step, and the others from decode steps */
    size_t drafted, accepted; /* rows of decode steps that held a guess, and those of them that were kept */
    struct phase prompt, decode;
    double sampling_seconds; /* of both, on the host */
};

enum task_state { TASK_UNFINISHED, TASK_DONE, TASK_FAILED };

/* A request in the scheduler's hands. The caller fills in `request`, and may read the rest between steps. */
struct task {
    struct generation request;
    enum task_state state;
    struct generation_result result;
    struct error failure; /* once TASK_FAILED */
    struct task *next;    /* in the waiting line */
};

struct scheduler;

/* Makes a prompt fail to grow once it is far past `context`, which may be OPTION_AUTO. */
void generate_limit_prompt(struct token_list *prompt, int context);

/* Refuse a prompt that is empty or longer than the context; the second also checks its ids. Any thread may call. */
bool generate_check_length(size_t count, int context, struct error *err);
bool generate_check_prompt(const struct engine_info *info, const struct token_list *prompt, struct error *err);

/* Submits a request and steps until it ends. Cancelling is no failure. Without a usable tokenizer there is no text. */
bool generate_reply(struct scheduler *scheduler, const struct generation *request, struct generation_result *result,
                    struct error *err);

/* For a program that answers nothing twice: no prefix cache, unless the options ask for one. */
void generate_forgo_cache(struct engine_options *options);

void phase_add(struct phase *sum, const struct phase *part);

/* Tokens a second, and the share of routed experts that were in the GPU's cache. 0 for an empty phase. */
double phase_speed(const struct phase *phase);
double phase_hit_rate(const struct phase *phase);

/* Logs the speeds, the drafts and, for an engine with an expert cache, where the prompt's experts ran and the decode
 * hit rate. */
void generate_log_result(const struct engine_info *info, const struct generation_result *result);
