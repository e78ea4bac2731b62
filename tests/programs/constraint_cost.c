/* Measures the CPU time that a constraint adds to sampling a token, on made-up logits.
 *     constraint_cost MODEL    a GGUF file, of which only the vocabulary is read */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"
#include "chat/constraint/constraint.h"

#define TOKENS 1000
#define NOISE_SPREAD 2.0
#define FAVOURED_LOGIT 30.0F

/* Written before each timing, as a decode step would push the constraint out of the core's caches. */
#define SWEEP_BYTES (16 * MIB)

static const char schema_text[] =
    "{\"type\": \"object\", \"required\": [\"events\"], \"properties\": {\"events\": {\"type\": \"array\", \"items\": "
    "{\"type\": \"object\", \"required\": [\"id\", \"kind\", \"day\", \"guests\", \"note\"], \"properties\": {"
    "\"id\": {\"type\": \"string\", \"pattern\": \"^[a-z]{3,12}-[0-9]{4}$\"}, \"kind\": {\"enum\": [\"talk\", "
    "\"dinner\"]},"
    "\"day\": {\"type\": \"string\", \"format\": \"date\"}, \"guests\": {\"type\": \"integer\", \"minimum\": 1, "
    "\"maximum\": 500}, \"note\": {\"type\": [\"string\", \"null\"], \"maxLength\": 120}}}}}}";

static const char answer_text[] =
    "{\n  \"events\": [\n    {\n      \"id\": \"harbour-0042\",\n      \"kind\": \"dinner\",\n      \"day\": "
    "\"2024-02-29\",\n      \"guests\": 120,\n      \"note\": \"Tables by the window, and a \\\"quiet\\\" corner "
    "for "
    "the "
    "children. 谢谢!\"\n    }\n  ]\n}";

enum mood { AGREEABLE, CONTRARY, RANDOM, MOODS };
static const char *const mood_names[MOODS] = {"its favourite fits", "its second favourite fits", "random logits"};

struct bench {
    int vocabulary;
    struct sampler *sampler;
    struct guide guide;
    struct token_list answer;
    int32_t never; /* a token that never fits */
    float *noise;  /* [2 * vocabulary] */
    float *logits;
    char *sweep;
};

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void make_logits(struct bench *b, enum mood mood, size_t position)
{
    memset(b->sweep, (int)position, SWEEP_BYTES);
    memcpy(b->logits, b->noise + position * 7919 % (size_t)b->vocabulary, (size_t)b->vocabulary * sizeof *b->logits);
    if (mood != RANDOM)
        b->logits[b->answer.ids[position % b->answer.count]] = FAVOURED_LOGIT;
    if (mood == CONTRARY)
        b->logits[b->never] = 2 * FAVOURED_LOGIT;
}

static bool measure(struct bench *b, enum mood mood, struct error *err)
{
    const size_t tokens = ROUND_UP(TOKENS, b->answer.count);
    double plain = 0, guided = 0, longest = 0;
    for (struct token_list history = {0}; history.count < tokens; history.count++) {
        make_logits(b, mood, history.count);
        double started = cpu_seconds();
        sampler_pick(b->sampler, b->logits, &history);
        plain += cpu_seconds() - started;

        make_logits(b, mood, history.count);
        started = cpu_seconds();
        const int32_t id = sampler_pick_guided(b->sampler, b->logits, &history, &b->guide);
        if (id < 0 || (mood != RANDOM && id != b->answer.ids[history.count % b->answer.count]))
            return error_set(err, ERROR_USAGE, "token %zu is %d, which is not the expected one", history.count, id);
        if (!b->guide.advance(b->guide.context, id, err))
            return false;
        const double seconds = cpu_seconds() - started;
        guided += seconds;
        longest = fmax(longest, seconds);
    }
    const double scale = 1e6 / (double)tokens;
    printf("%-26s %4.0f us a token free, %4.0f constrained, %+4.0f; slowest token %.0f us\n", mood_names[mood],
           plain * scale, guided * scale, (guided - plain) * scale, longest * 1e6);
    return true;
}

/* The sampler's last resort, where many tokens fit and none of them is a favourite. Leaves the guide at its start. */
static bool measure_lists(struct bench *b, struct error *err)
{
    int32_t *ids = malloc((size_t)b->vocabulary * sizeof *ids);
    bool ok = ids || error_no_memory(err, "the list");
    double longest = 0;
    for (size_t i = 0; ok && i < b->answer.count; i++) {
        const double started = cpu_seconds();
        b->guide.list(b->guide.context, false, ids);
        longest = fmax(longest, cpu_seconds() - started);
        ok = b->guide.advance(b->guide.context, b->answer.ids[i], err);
    }
    if (ok)
        printf("the slowest list of all tokens that fit takes %.1f ms\n", longest * 1e3);
    free(ids);
    return ok;
}

static bool measure_all(struct bench *b, const struct tokenizer *tokenizer, struct error *err)
{
    static const struct sampling usual = {.temperature = 0.7, .top_k = 40, .top_p = 0.95, .repeat_penalty = 1};
    b->sampler = sampler_create(&usual, b->vocabulary, err);
    b->noise = malloc(2 * (size_t)b->vocabulary * sizeof *b->noise);
    b->logits = malloc((size_t)b->vocabulary * sizeof *b->logits);
    b->sweep = malloc(SWEEP_BYTES);
    bool ok = (b->sampler && b->noise && b->logits && b->sweep) || error_no_memory(err, "the logits");
    ok = ok && tokenizer_encode(tokenizer, answer_text, strlen(answer_text), 0, &b->answer, err) &&
         token_list_append(&b->answer, tokenizer_eos(tokenizer), err);
    for (int i = 0; ok && i < 2 * b->vocabulary; i++)
        b->noise[i] = (float)(NOISE_SPREAD * sqrt(-2 * log1p(-drand48())) * cos(2 * M_PI * drand48()));
    while (b->never < b->vocabulary - 1 &&
           (!tokenizer_is_control(tokenizer, b->never) || tokenizer_ends_reply(tokenizer, b->never)))
        b->never++;
    ok = ok && measure_lists(b, err);
    for (int mood = 0; ok && mood < MOODS; mood++)
        ok = measure(b, (enum mood)mood, err);
    sampler_destroy(b->sampler);
    token_list_free(&b->answer);
    free(b->noise);
    free(b->logits);
    free(b->sweep);
    return ok;
}

static bool run(const struct tokenizer *tokenizer, int vocabulary, struct error *err)
{
    const double started = cpu_seconds();
    struct token_trie *trie = token_trie_open(tokenizer, vocabulary, err);
    const double built = cpu_seconds();
    json_t *schema = json_loads(schema_text, 0, NULL);
    const struct constraint_request request = {schema, .reasoning_budget = OPTION_AUTO};
    struct constraint *constraint = trie ? constraint_create(trie, &request, err) : NULL;
    if (constraint)
        printf("%d tokens: the trie takes %.0f ms once, and the schema %.2f ms for each request\n", vocabulary,
               1e3 * (built - started), 1e3 * (cpu_seconds() - built));
    const bool ok =
        constraint && measure_all(&(struct bench){vocabulary, .guide = constraint_guide(constraint)}, tokenizer, err);
    constraint_destroy(constraint);
    json_decref(schema);
    token_trie_close(trie);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {ERROR_USAGE, "usage: constraint_cost MODEL"};
    struct gguf *gguf = argc == 2 ? gguf_open(argv[1], &err) : NULL;
    struct tokenizer *tokenizer = gguf ? tokenizer_open(gguf, &err) : NULL;
    const bool ok = tokenizer && run(tokenizer, (int)gguf_find(gguf, "tokenizer.ggml.tokens")->count, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    tokenizer_close(tokenizer);
    gguf_close(gguf);
    return !ok;
}
