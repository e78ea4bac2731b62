#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "device/block_maxima.h"
#include "serving/sampler.h"

/* Several blocks and a part of one. */
#define VOCABULARY 1500
#define DRAWS 10000

static const struct sampling plain = {
    .temperature = 1, .top_p = 1, .repeat_penalty = 1, .repeat_last_n = 64, .seed = 7};

/* The only ids with a chance, and their probabilities at temperature 1. */
static const int32_t likely_ids[] = {1499, 3, 700, 701, 256};
static const double likely_shares[] = {0.4, 0.3, 0.15, 0.1, 0.05};
enum { LIKELY = COUNT_OF(likely_ids) };

static float logits[VOCABULARY];

static void fill(float value)
{
    for (int id = 0; id < VOCABULARY; id++)
        logits[id] = value;
}

static struct sampler *create(struct sampling settings)
{
    struct error err;
    struct sampler *sampler = sampler_create(&settings, VOCABULARY, &err);
    assert_non_null(sampler);
    return sampler;
}

static int32_t pick_once(struct sampling settings, int32_t *history, size_t count)
{
    struct sampler *sampler = create(settings);
    const struct token_list tokens = {.ids = history, .count = count};
    const int32_t id = sampler_pick(sampler, logits, &tokens);
    assert_int_equal(sampler_pick(sampler, logits, &tokens), id);
    sampler_destroy(sampler);
    return id;
}

/* Draws at many positions. With no penalty the history's ids are not read. */
static void count_draws(struct sampling settings, int draws, int *counts)
{
    struct sampler *sampler = create(settings);
    for (int position = 0; position < draws; position++)
        counts[sampler_pick(sampler, logits, &(struct token_list){.count = (size_t)position})]++;
    sampler_destroy(sampler);
}

/* The first `kept` likely ids, and no others, must come up within four standard deviations of their share. */
static void check_distribution(struct sampling settings, int kept)
{
    fill(-100);
    double weights[LIKELY], total = 0;
    for (int i = 0; i < LIKELY; i++) {
        logits[likely_ids[i]] = (float)log(likely_shares[i]) + 5;
        total += weights[i] = i < kept ? pow(likely_shares[i], 1 / settings.temperature) : 0;
    }
    int counts[VOCABULARY] = {0}, seen = 0;
    count_draws(settings, DRAWS, counts);
    for (int i = 0; i < LIKELY; i++) {
        const double p = weights[i] / total;
        assert_true(fabs(counts[likely_ids[i]] - DRAWS * p) <= 4 * sqrt(DRAWS * p * (1 - p)));
        seen += counts[likely_ids[i]];
    }
    assert_int_equal(seen, DRAWS);
}

static void draws_follow_the_filtered_distribution(void **state)
{
    (void)state;
    static const struct {
        double temperature, top_k, top_p, min_p;
        int kept;
    } cases[] = {
        {1, 0, 1, 0, 5},     {0.5, 0, 1, 0, 5},  {2, 0, 1, 0, 5}, {1, 1, 1, 0, 1},    {1, 3, 1, 0, 3},
        {1, 4, 1, 0, 4},     {1, 9999, 1, 0, 5}, {1, 0, 0, 0, 1}, {1, 0, 0.39, 0, 1}, {1, 0, 0.41, 0, 2},
        {1, 0, 0.9, 0, 4},   {1, 0, 1, 0.3, 3},  {1, 0, 1, 1, 1}, {1, 3, 0.8, 0, 2}, /* top-p sees the shares that top-k
                                                                                        leaves */
        {0.5, 0, 0.8, 0, 2},                                                         /* and the temperature */
        {0.5, 0, 1, 0.3, 2},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct sampling settings = plain;
        settings.temperature = cases[i].temperature;
        settings.top_k = (int)cases[i].top_k;
        settings.top_p = cases[i].top_p;
        settings.min_p = cases[i].min_p;
        check_distribution(settings, cases[i].kept);
    }
}

static void top_k_keeps_exactly_the_best_of_many(void **state)
{
    (void)state;
    /* A permutation of ranks, in pairs of equal logits, all nearly as likely as each other. */
    for (int id = 0; id < VOCABULARY; id++)
        logits[id] = -1e-4F * floorf((float)(id * 611 % VOCABULARY) / 2);
    for (int k = 1; k < 40; k += k < 8 ? 1 : 15) {
        struct sampling settings = plain;
        settings.top_k = k;
        int counts[VOCABULARY] = {0};
        count_draws(settings, 20 * k, counts);
        for (int id = 0; id < VOCABULARY; id++) {
            int better = 0;
            for (int other = 0; other < VOCABULARY; other++)
                better += logits[other] > logits[id] || (logits[other] == logits[id] && other < id);
            assert_int_equal(counts[id] > 0, better < k);
        }
    }
}

static void greedy_takes_the_lowest_of_the_best(void **state)
{
    (void)state;
    struct sampling greedy = plain;
    greedy.temperature = 0;
    fill(-1);
    for (int id = VOCABULARY - 1; id >= 0; id--) {
        logits[id] = 2;
        assert_int_equal(pick_once(greedy, NULL, 0), id);
    }
}

static void broken_logits_still_give_a_token(void **state)
{
    (void)state;
    for (int temperature = 0; temperature < 2; temperature++) {
        struct sampling settings = plain;
        settings.temperature = temperature;
        settings.top_k = 3;
        settings.top_p = 0.9;
        fill(-INFINITY);
        assert_int_equal(pick_once(settings, NULL, 0), 0);
        fill(NAN);
        assert_int_equal(pick_once(settings, NULL, 0), 0);
        logits[300] = -3e38F;
        assert_int_equal(pick_once(settings, NULL, 0), 300);
        logits[1490] = 3e38F;
        assert_int_equal(pick_once(settings, NULL, 0), 1490);
        logits[900] = logits[901] = INFINITY;
        assert_int_equal(pick_once(settings, NULL, 0), 900);
    }
}

static void penalties_lower_used_tokens(void **state)
{
    (void)state;
    /* Token 5 has `logit`, and two uses. The rival shows where the penalties leave it. */
    static const struct {
        double repeat, presence, frequency;
        int last_n;
        float logit, penalised;
    } cases[] = {
        {2, 0, 0, 64, 6, 3},      {2, 0, 0, 64, -6, -12}, {1, 1.5, 0, 64, 6, 4.5F},
        {1, 0, 1, 64, 6, 4},      {1, 0, 1, 2, 6, 4},     {2, 1, 1, 1, 6, 3},
        {2, 1, 0.25, 3, 6, 1.5F}, {2, 0, 0, 0, 6, 6},     {1, -1, 0, 64, 6, 7},
    };
    int32_t history[] = {5, 5, 9};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct sampling settings = {.repeat_penalty = cases[i].repeat,
                                          .presence_penalty = cases[i].presence,
                                          .frequency_penalty = cases[i].frequency,
                                          .repeat_last_n = cases[i].last_n};
        fill(-100);
        logits[5] = cases[i].logit;
        logits[800] = cases[i].penalised - 0.01F;
        assert_int_equal(pick_once(settings, history, COUNT_OF(history)), 5);
        logits[800] = cases[i].penalised + 0.01F;
        assert_int_equal(pick_once(settings, history, COUNT_OF(history)), 800);
    }
}

/* Against OpenAI's formula, with a reply that is far longer than the decode step of the repeat penalty. */
static void presence_and_frequency_count_the_whole_reply_and_no_prompt(void **state)
{
    (void)state;
    enum { PROMPT = 40, LENGTH = 600 };
    const struct sampling settings = {
        .repeat_penalty = 1, .presence_penalty = 1.5, .frequency_penalty = 0.25, .repeat_last_n = 64};
    struct sampler *sampler = create(settings);
    sampler_skip_prompt(sampler, PROMPT);
    int32_t history[LENGTH];
    int uses[VOCABULARY] = {0};
    for (int id = 0; id < VOCABULARY; id++)
        logits[id] = (float)(id * 37 % VOCABULARY) / 128;
    for (int position = 0; position < LENGTH; position++) {
        int32_t best = 0;
        float highest = -INFINITY;
        for (int32_t id = 0; id < VOCABULARY; id++) {
            const float logit = logits[id] - (uses[id] ? 1.5F : 0) - 0.25F * (float)uses[id];
            best = logit > highest ? id : best;
            highest = fmaxf(highest, logit);
        }
        if (position >= PROMPT) {
            const struct token_list tokens = {.ids = history, .count = (size_t)position};
            assert_int_equal(sampler_pick(sampler, logits, &tokens), best);
            uses[best]++;
        }
        history[position] = best;
    }
    sampler_destroy(sampler);
}

static void seeds_give_unrelated_draws(void **state)
{
    (void)state;
    fill(0);
    struct sampling next = plain;
    next.seed++;
    int same = 0;
    for (size_t position = 1; position <= 100; position++) {
        const int32_t id = pick_once(plain, NULL, position);
        same += (id == pick_once(next, NULL, position)) + (id == pick_once(next, NULL, position - 1));
    }
    assert_in_range(same, 0, 3);
}

/* A guide that allows the ids whose flags are set. */
static bool is_flagged(void *flags, int32_t id)
{
    return ((const bool *)flags)[id];
}

static int list_flagged(void *flags, bool hasty, int32_t *ids)
{
    int count = 0;
    for (int32_t id = 0; id < VOCABULARY; id++)
        if (is_flagged(flags, id))
            ids[count++] = id;
    return hasty && count > 1 ? 0 : count;
}

static int32_t pick_flagged(struct sampler *sampler, bool *flags, size_t position)
{
    const struct guide guide = {is_flagged, list_flagged, .context = flags};
    return sampler_pick_guided(sampler, logits, &(struct token_list){.count = position}, &guide);
}

/* The allowed ids lie together at some rank, so each of the sampler's ways to find them must find all. */
static void a_guide_draws_as_a_mask_would(void **state)
{
    (void)state;
    static const int first_ranks[] = {0, 3, 100, 1400};
    struct sampler *sampler = create(plain);
    for (size_t i = 0; i < COUNT_OF(first_ranks); i++) {
        bool flags[VOCABULARY] = {0};
        float masked[VOCABULARY];
        for (int rank = 0; rank < VOCABULARY; rank++) {
            const int id = rank * 7 % VOCABULARY;
            logits[id] = -0.3F * (float)rank;
            flags[id] = rank >= first_ranks[i] && rank < first_ranks[i] + 10;
            masked[id] = flags[id] ? logits[id] : -INFINITY;
        }
        for (size_t position = 0; position < 200; position++)
            assert_int_equal(pick_flagged(sampler, flags, position),
                             sampler_pick(sampler, masked, &(struct token_list){.count = position}));
    }
    bool flags[VOCABULARY] = {0};
    assert_int_equal(pick_flagged(sampler, flags, 0), -1);
    fill(NAN);
    flags[700] = true;
    assert_int_equal(pick_flagged(sampler, flags, 0), 700);
    sampler_destroy(sampler);
}

static void biases_move_the_choice_but_not_the_logprobs(void **state)
{
    (void)state;
    fill(-INFINITY);
    for (int i = 0; i < LIKELY; i++)
        logits[likely_ids[i]] = (float)log(likely_shares[i]) + 5;
    struct sampler *sampler = create((struct sampling){.top_p = 1, .repeat_penalty = 1});
    struct error err;
    assert_false(sampler_set_biases(sampler, &(struct logit_bias){VOCABULARY, 1}, 1, &err));
    const struct logit_bias biases[] = {{likely_ids[0], -INFINITY}, {likely_ids[2], 1}};
    assert_true(sampler_set_biases(sampler, biases, COUNT_OF(biases), &err));
    assert_int_equal(sampler_pick(sampler, logits, &(struct token_list){0}), likely_ids[2]);

    const struct logprobs logprobs = sampler_logprobs(sampler, logits, likely_ids[2], LIKELY + 1);
    assert_true(fabs(logprobs.chosen.value - log(likely_shares[2])) < 1e-6);
    assert_int_equal(logprobs.top_count, LIKELY + 1);
    for (int i = 0; i < LIKELY; i++) {
        assert_int_equal(logprobs.top[i].id, likely_ids[i]);
        assert_true(fabs(logprobs.top[i].value - log(likely_shares[i])) < 1e-6);
    }
    assert_true(logprobs.top[LIKELY].value == -9999);
    sampler_destroy(sampler);
}

/* The favourites are biased and penalised away, so the given maxima of their blocks are out of date. */
static void given_peaks_change_no_choice(void **state)
{
    (void)state;
    struct block_maximum maxima[DIVIDE_UP(VOCABULARY, LOGIT_BLOCK)];
    for (int id = 0; id < VOCABULARY; id++)
        logits[id] = id == 3 || id == 1499 ? 9 : sinf((float)id);
    for (int block = 0; block < (int)COUNT_OF(maxima); block++)
        maxima[block].value = block_maximum_value(logits, VOCABULARY, block);
    struct sampling settings = plain;
    settings.top_k = 4;
    settings.presence_penalty = 20;
    const struct logit_bias biases[] = {{3, -20}, {700, 2}};
    struct sampler *told = create(settings),
                   *reference = create((struct sampling){1, 1, .repeat_penalty = 1, .top_k = 4, .seed = plain.seed});
    struct error err;
    assert_true(sampler_set_biases(told, biases, COUNT_OF(biases), &err));
    sampler_give_maxima(told, logits, maxima);

    static float adjusted[VOCABULARY];
    memcpy(adjusted, logits, sizeof logits);
    adjusted[3] -= 20, adjusted[700] += 2, adjusted[1499] -= 20;
    int32_t history[64];
    for (size_t count = 1; count <= COUNT_OF(history); count++) {
        history[count - 1] = 1499;
        const struct token_list tokens = {.ids = history, .count = count};
        assert_int_equal(sampler_pick(told, logits, &tokens), sampler_pick(reference, adjusted, &tokens));
    }
    sampler_destroy(told);
    sampler_destroy(reference);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_filtered_distribution),
        cmocka_unit_test(top_k_keeps_exactly_the_best_of_many),
        cmocka_unit_test(greedy_takes_the_lowest_of_the_best),
        cmocka_unit_test(broken_logits_still_give_a_token),
        cmocka_unit_test(penalties_lower_used_tokens),
        cmocka_unit_test(presence_and_frequency_count_the_whole_reply_and_no_prompt),
        cmocka_unit_test(seeds_give_unrelated_draws),
        cmocka_unit_test(a_guide_draws_as_a_mask_would),
        cmocka_unit_test(biases_move_the_choice_but_not_the_logprobs),
        cmocka_unit_test(given_peaks_change_no_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
