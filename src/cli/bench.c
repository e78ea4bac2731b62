#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numbers.h"
#include "cli/command.h"

#include "engine/generate.h"

#define MAX_LENGTHS 32
#define WARM_UP_TOKENS 32

/* The ids whose routing bench/synth_model.py makes realistic. */
#define CHAIN_FIRST 1024
#define CHAIN_LENGTH 65536

enum figure { PROMPT_SECONDS, DECODE_SPEED, HIT_RATE, FIGURE_COUNT };

struct bench {
    const struct options *options;
    struct engine *engine;
    int lengths[MAX_LENGTHS], length_count, longest;
    size_t next;     /* where in the chain the next prompt starts */
    double *figures; /* [length][figure][round] */
};

static bool parse_lengths(struct bench *bench, const char *text, struct error *err)
{
    for (const char *item = text; bench->length_count < MAX_LENGTHS;) {
        char *end;
        const long length = strtol(item, &end, 10);
        if (length < 1 || length > INT32_MAX / 2 || (*end && *end != ','))
            break;
        bench->lengths[bench->length_count++] = (int)length;
        bench->longest = MAX(bench->longest, (int)length);
        if (!*end)
            return true;
        item = end + 1;
    }
    return error_set(err, ERROR_USAGE, "--prompts must be up to %d lengths such as 64,512, not '%s'", MAX_LENGTHS,
                     text);
}

static bool check(const struct options *options, struct error *err)
{
    return parse_lengths(&(struct bench){0}, options->bench_prompts, err);
}

/* Every prompt is new, so that no run finds its experts left in the cache by an earlier one. */
static bool append_fresh_ids(struct bench *bench, int count, int new_tokens, struct token_list *prompt,
                             struct error *err)
{
    const int vocabulary = engine_info(bench->engine)->vocabulary;
    const int first = vocabulary >= 2 * CHAIN_FIRST ? CHAIN_FIRST : 0;
    const int chain = MIN(CHAIN_LENGTH, vocabulary - first);
    const size_t span = (size_t)(chain > 2 * new_tokens ? chain - new_tokens : chain); /* the reply stays on it too */
    for (int i = 0; i < count; i++)
        if (!token_list_append(prompt, first + (int32_t)(bench->next++ % span), err))
            return false;
    bench->next += (size_t)new_tokens;
    return true;
}

static bool run_once(struct bench *bench, int length, int new_tokens, struct generation_result *result,
                     struct error *err)
{
    struct generation request = {.reply = bench->options->reply};
    request.reply.max_tokens = new_tokens;
    request.reply.ignore_eos = true;
    request.reply.sampling.temperature = 0;
    request.reply.sampling.repeat_penalty = 1;
    const bool ok = append_fresh_ids(bench, length, new_tokens, &request.prompt, err) &&
                    generate_reply(bench->engine, &request, result, err);
    token_list_free(&request.prompt);
    return ok;
}

static double *figures_of(const struct bench *bench, int length_index, enum figure figure)
{
    return bench->figures + ((size_t)length_index * FIGURE_COUNT + figure) * (size_t)bench->options->rounds;
}

static bool measure(struct bench *bench, struct error *err)
{
    const int new_tokens = bench->options->bench_tokens, rounds = bench->options->rounds;
    const int context = engine_info(bench->engine)->context;
    if (bench->longest + new_tokens > context)
        return error_set(
            err, ERROR_USAGE,
            "a prompt of %d tokens and %d new ones exceed the context of %d; raise --ctx or lower --prompts",
            bench->longest, new_tokens, context);
    struct generation_result result;
    struct progress progress = progress_start("measuring", "runs", 0, (size_t)rounds * (size_t)bench->length_count);
    bool ok = run_once(bench, MIN(bench->longest, CHAIN_FIRST), MIN(new_tokens, WARM_UP_TOKENS), &result, err);
    for (int run = 0; ok && run < rounds * bench->length_count; run++) {
        const int round = run / bench->length_count, index = run % bench->length_count;
        progress_update(&progress, (size_t)run);
        ok = run_once(bench, bench->lengths[index], new_tokens, &result, err);
        figures_of(bench, index, PROMPT_SECONDS)[round] = result.prompt.seconds;
        figures_of(bench, index, DECODE_SPEED)[round] = phase_speed(&result.decode);
        figures_of(bench, index, HIT_RATE)[round] = phase_hit_rate(&result.decode);
    }
    progress_finish(&progress);
    return ok;
}

static int compare_reals(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(const struct bench *bench, int length_index, enum figure figure)
{
    double *values = figures_of(bench, length_index, figure);
    const size_t count = (size_t)bench->options->rounds;
    qsort(values, count, sizeof *values, compare_reals);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static void print_table(const struct bench *bench)
{
    const struct engine_info *info = engine_info(bench->engine);
    printf("%s; %d new tokens; median of %d\n\n", info->device, bench->options->bench_tokens, bench->options->rounds);
    printf("prompt tokens  prompt ms  prompt tok/s  decode tok/s%s\n", info->has_expert_cache ? "  hit rate" : "");
    for (int i = 0; i < bench->length_count; i++) {
        const double seconds = median(bench, i, PROMPT_SECONDS);
        printf("%13d  %9.1f  %12.1f  %12.1f", bench->lengths[i], 1000 * seconds, bench->lengths[i] / seconds,
               median(bench, i, DECODE_SPEED));
        if (info->has_expert_cache)
            printf("  %7.1f%%", 100 * median(bench, i, HIT_RATE));
        putchar('\n');
    }
}

static bool run_bench(struct options *options, struct error *err)
{
    struct bench bench = {.options = options};
    if (!parse_lengths(&bench, options->bench_prompts, err))
        return false;
    bench.figures = calloc((size_t)bench.length_count * FIGURE_COUNT * (size_t)options->rounds, sizeof(double));
    if (!bench.figures)
        return error_no_memory(err, "the results");
    bench.engine = engine_open(options, err);
    const bool ok = bench.engine && measure(&bench, err);
    if (ok)
        print_table(&bench);
    engine_close(bench.engine);
    free(bench.figures);
    return ok;
}

const struct command command_bench = {
    .name = "bench",
    .synopsis = "-m MODEL [OPTION...]",
    .summary = "Measure prompt and decode speed.",
    .groups = OPTIONS_BENCH | OPTIONS_LOADING,
    .check = check,
    .run = run_bench,
};
