#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/turns.h"

/* Decode steps of one second until a prompt's turn comes. */
static int steps_until_reading(struct turns *turns)
{
    int steps = 0;
    for (; turns_next_reader(turns) < 0 && steps < 1000; steps++)
        turns_record_window(turns, 1);
    return steps;
}

static void a_long_prompt_leaves_a_slice_of_each_chunk_to_decoding(void **state)
{
    (void)state;
    struct turns turns = {.sequences = {DECODING, READING}};
    assert_int_equal(steps_until_reading(&turns), 0);
    turns_record_chunk(&turns, 1, 100);
    assert_int_equal(steps_until_reading(&turns), 25);
    turns_record_chunk(&turns, 1, 0.01);
    assert_int_equal(steps_until_reading(&turns), 1);
    turns_record_chunk(&turns, 1, 100);
    turns.sequences[0] = IDLE;
    assert_int_equal(steps_until_reading(&turns), 0);
}

static void short_prompts_hold_decoding_up_only_if_they_join_it(void **state)
{
    (void)state;
    struct turns turns = {.sequences = {DECODING, DECODING, IDLE, READING}};
    turns_record_chunk(&turns, 1, 8);
    assert_int_equal(steps_until_reading(&turns), 0);
    turns_record_chunk(&turns, 2, 8);
    assert_int_equal(steps_until_reading(&turns), 2);
}

static void prompts_take_turns(void **state)
{
    (void)state;
    struct turns turns = {.sequences = {READING, IDLE, READING}};
    assert_int_equal(turns_mask(&turns, 4, IDLE), 0xa);
    for (int i = 0; i < 4; i++) {
        const int reader = turns_next_reader(&turns);
        assert_int_equal(reader, i % 2 ? 0 : 2);
        turns_record_chunk(&turns, reader, 1);
    }
}

static void a_prompt_waits_while_its_own_start_is_being_read(void **state)
{
    (void)state;
    static int32_t first[2000], second[2000] = {[1000] = 1};
    struct reading leader = {{first, .count = 2000}, .use_cache = true};
    const struct reading follower = {{second, .count = 2000}, .use_cache = true};
    assert_true(turns_should_follow(&leader, &follower));
    assert_false(turns_should_follow(&leader, &(struct reading){{second, .count = 100}, .use_cache = true}));
    assert_false(turns_should_follow(&leader, &(struct reading){follower.prompt, true, .owner.id = {"another"}}));
    leader.done = 900;
    assert_false(turns_should_follow(&leader, &follower));
    assert_false(turns_should_follow(&(struct reading){leader.prompt, .use_cache = false}, &follower));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_leaves_a_slice_of_each_chunk_to_decoding),
        cmocka_unit_test(short_prompts_hold_decoding_up_only_if_they_join_it),
        cmocka_unit_test(prompts_take_turns),
        cmocka_unit_test(a_prompt_waits_while_its_own_start_is_being_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
