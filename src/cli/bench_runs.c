/* The runs of a benchmark. */
#include "cli/bench.h"

#include "base/log.h"
#include "base/numbers.h"

#define WARM_UP_PROMPT 1024
#define WARM_UP_REPLY 32

/* The ids whose routing bench/synth_model.py makes realistic. */
#define CHAIN_FIRST 1024
#define CHAIN_LENGTH 65536

struct runs {
    struct bench *bench;
    size_t next; /* where in the chain the next ids start */
    struct token_list conversation;
    struct progress progress;
    size_t done;
};

/* Every prompt is new, so that no run finds its experts left in the cache by an earlier one. */
static bool append_fresh_ids(struct runs *runs, int count, int new_tokens, struct error *err)
{
    const int vocabulary = engine_info(runs->bench->engine)->vocabulary;
    const int first = vocabulary >= 2 * CHAIN_FIRST ? CHAIN_FIRST : 0;
    const int chain = MIN(CHAIN_LENGTH, vocabulary - first);
    const size_t span = (size_t)(chain > 2 * new_tokens ? chain - new_tokens : chain); /* the reply stays on it too */
    for (int i = 0; i < count; i++)
        if (!token_list_append(&runs->conversation, first + (int32_t)(runs->next++ % span), err))
            return false;
    runs->next += (size_t)new_tokens;
    return true;
}

/* A turn that continues the conversation starts from all that the engine holds, its own last reply included. */
static bool run_once(struct runs *runs, int length, int new_tokens, bool continues, struct generation_result *result,
                     struct error *err)
{
    struct engine *engine = runs->bench->engine;
    const struct token_list *held = engine_tokens(engine);
    runs->conversation.count = 0;
    for (size_t i = 0; continues && i < held->count; i++)
        if (!token_list_append(&runs->conversation, held->ids[i], err))
            return false;
    if (!append_fresh_ids(runs, length, new_tokens, err))
        return false;
    struct generation request = {runs->conversation, runs->bench->options->reply, .reuse_prefix = continues};
    request.reply.max_tokens = new_tokens;
    request.reply.ignore_eos = true;
    request.reply.sampling.temperature = 0;
    request.reply.sampling.repeat_penalty = 1;
    return generate_reply(engine, &request, result, err);
}

static double ratio(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}

static bool measure(struct runs *runs, int length, int share, int round, struct error *err)
{
    struct bench *bench = runs->bench;
    struct generation_result result;
    progress_update(&runs->progress, runs->done++);
    engine_set_cpu_share(bench->engine, bench->shares[share]);
    if (!run_once(runs, bench->lengths[length], bench->options->bench_tokens, bench->replay && length > 0, &result,
                  err))
        return false;
    const struct expert_counts *experts = &result.prompt.experts;
    const double figures[FIGURE_COUNT] = {
        [PROMPT_SECONDS] = result.prompt.seconds,
        [DECODE_SECONDS] = result.decode.seconds,
        [DECODE_SPEED] = phase_speed(&result.decode),
        [HIT_RATE] = phase_hit_rate(&result.decode),
        [CPU_PART] = ratio((double)experts->computed, (double)(experts->computed + experts->fetched)),
        [LINK_BYTES] = (double)experts->link_bytes,
        [LINK_RATE] = ratio((double)experts->link_bytes, experts->link_seconds),
    };
    for (int figure = 0; figure < FIGURE_COUNT; figure++)
        bench_figures(bench, length, share, figure)[round] = figures[figure];
    return true;
}

static bool warm_up(struct runs *runs, struct error *err)
{
    const struct bench *bench = runs->bench;
    int longest = 0;
    for (int i = 0; i < bench->length_count; i++)
        longest = MAX(longest, bench->lengths[i]);
    const int length = bench->options->warm_up == OPTION_AUTO ? MIN(longest, WARM_UP_PROMPT) : bench->options->warm_up;
    struct generation_result result;
    return run_once(runs, length, MIN(bench->options->bench_tokens, WARM_UP_REPLY), false, &result, err);
}

/* The shares take turns as often as they can, and odd rounds reverse them, so that drift favours none. */
static bool run_round(struct runs *runs, int round, struct error *err)
{
    const struct bench *bench = runs->bench;
    const int lengths = bench->length_count, shares = bench->share_count;
    for (int run = 0; run < lengths * shares; run++) {
        const int length = bench->replay ? run % lengths : run / shares;
        const int turn = bench->replay ? run / lengths : run % shares;
        if (!measure(runs, length, round % 2 ? shares - 1 - turn : turn, round, err))
            return false;
    }
    return true;
}

bool bench_measure(struct bench *bench, struct error *err)
{
    const int rounds = bench->options->rounds;
    struct runs runs = {.bench = bench};
    runs.progress = progress_start("measuring", "runs", 0, (size_t)rounds * bench->length_count * bench->share_count);
    bool ok = warm_up(&runs, err);
    for (int round = 0; ok && round < rounds; round++)
        ok = run_round(&runs, round, err);
    progress_finish(&runs.progress);
    token_list_free(&runs.conversation);
    return ok;
}
