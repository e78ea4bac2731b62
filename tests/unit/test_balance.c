/* The division of layers and the choice of a chain's chunk, with the sizes of a large model. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/plan/balance.h"
#include "engine/plan/pace.h"

#define LAYERS 48
#define PROMPT 32768

static struct balance_problem problem;
static int ends[MAX_STAGES];

static bool divide(double first_room, double second_room, double second_bandwidth)
{
    problem = (struct balance_problem){
        .layer_count = LAYERS,
        .devices = {{first_room, 6e11, 5e10}, {second_room, second_bandwidth, 5e10}},
        .device_count = 2,
    };
    for (int i = 0; i < LAYERS; i++)
        problem.layers[i] =
            (struct balance_layer){.fixed = 8e7, .experts = 1e9, .dense = 7e7, .routed = 2e7, .picks = 10};
    return balance_choose(&problem, ends);
}

static void layers_follow_the_bytes(void **state)
{
    (void)state;
    assert_true(divide(11e9, 11e9, 6e11));
    assert_true(ends[0] == LAYERS / 2 && ends[1] == LAYERS);
    assert_true(divide(21e9, 7e9, 6e11));
    assert_in_range(ends[0], 35, 37);
    assert_true(divide(11e9, 11e9, 6e11));
    problem.layers[LAYERS - 1].fixed += 4e9; /* a large head */
    assert_true(balance_choose(&problem, ends));
    assert_true(ends[0] > LAYERS / 2 + 2);
}

static void a_card_that_would_slow_the_model_is_left_out(void **state)
{
    (void)state;
    assert_true(divide(80e9, 80e9, 6e11) && (ends[0] == 0 || ends[0] == LAYERS));
    assert_true(divide(22e9, 4e9, 5e10) && ends[0] == LAYERS);
    assert_true(divide(11e9, 5e7, 6e11) && ends[0] == LAYERS);
    assert_true(divide(0, 11e9, 6e11) && ends[0] == 0 && ends[1] == LAYERS);
}

static void dense_weights_must_fit(void **state)
{
    (void)state;
    assert_true(divide(3e9, 1e9, 1e10) && ends[0] >= 36);
    assert_false(divide(2e9, 1e9, 6e11));
}

static struct pace streaming(int device, int most_rows)
{
    return (struct pace){device,
                         most_rows,
                         .piece_seconds = 0.006,
                         .row_seconds = 4e-5,
                         .all_seconds = 0.5,
                         .absent_seconds = 0.4,
                         .routed = 0.02};
}

static void a_poor_stage_does_not_pull_the_chain_down(void **state)
{
    (void)state;
    const struct pace one_card[] = {streaming(0, 16384), streaming(0, 1024), streaming(0, 16384), streaming(0, 16384)};
    assert_int_equal(pace_choose_chunk(one_card, 4, 16384, PROMPT), 16384);
    assert_true(pace_prompt_seconds(one_card, 4, 1024, PROMPT) > 2 * pace_prompt_seconds(one_card, 4, 16384, PROMPT));
}

/* The poor stage sets the pace whatever the others do, so they had better begin early. */
static void separate_cards_prefer_overlap(void **state)
{
    (void)state;
    const struct pace poor[] = {streaming(0, 16384), streaming(1, 1024), streaming(2, 16384)};
    assert_in_range(pace_choose_chunk(poor, 3, 16384, PROMPT), 1024, 4096);
    const struct pace even[] = {streaming(0, 16384), streaming(1, 16384)};
    assert_in_range(pace_choose_chunk(even, 2, 16384, PROMPT), 8192, 16384);
    const struct pace resident[] = {{0, 4096, .piece_seconds = 0.006, .row_seconds = 4e-5},
                                    {1, 4096, .piece_seconds = 0.006, .row_seconds = 4e-5}};
    assert_in_range(pace_choose_chunk(resident, 2, 4096, PROMPT), 1024, 3072);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_follow_the_bytes),       cmocka_unit_test(a_card_that_would_slow_the_model_is_left_out),
        cmocka_unit_test(dense_weights_must_fit),        cmocka_unit_test(a_poor_stage_does_not_pull_the_chain_down),
        cmocka_unit_test(separate_cards_prefer_overlap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
