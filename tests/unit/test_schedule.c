#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "serving/schedule.h"

/* Decode steps of one second until a prompt's turn comes. */
static int steps_until_reading(struct schedule *schedule)
{
    int steps = 0;
    for (; schedule_next_reader(schedule) < 0 && steps < 1000; steps++)
        schedule_record_decode(schedule, 1);
    return steps;
}

static void a_long_prompt_leaves_a_slice_of_each_chunk_to_decoding(void **state)
{
    (void)state;
    struct schedule schedule = {.sequences = {DECODING, READING}};
    assert_int_equal(steps_until_reading(&schedule), 0);
    schedule_record_chunk(&schedule, 1, 100);
    assert_int_equal(steps_until_reading(&schedule), 25);
    schedule_record_chunk(&schedule, 1, 0.01);
    assert_int_equal(steps_until_reading(&schedule), 1);
    schedule_record_chunk(&schedule, 1, 100);
    schedule.sequences[0] = IDLE;
    assert_int_equal(steps_until_reading(&schedule), 0);
}

static void short_prompts_hold_decoding_up_only_if_they_join_it(void **state)
{
    (void)state;
    struct schedule schedule = {.sequences = {DECODING, DECODING, IDLE, READING}};
    schedule_record_chunk(&schedule, 1, 8);
    assert_int_equal(steps_until_reading(&schedule), 0);
    schedule_record_chunk(&schedule, 2, 8);
    assert_int_equal(steps_until_reading(&schedule), 2);
}

static void prompts_take_turns(void **state)
{
    (void)state;
    struct schedule schedule = {.sequences = {READING, IDLE, READING}};
    assert_int_equal(schedule_mask(&schedule, 4, IDLE), 0xa);
    for (int i = 0; i < 4; i++) {
        const int reader = schedule_next_reader(&schedule);
        assert_int_equal(reader, i % 2 ? 0 : 2);
        schedule_record_chunk(&schedule, reader, 1);
    }
}

static void a_prompt_waits_while_its_own_start_is_being_read(void **state)
{
    (void)state;
    static int32_t first[2000], second[2000] = {[1000] = 1};
    struct reading leader = {{first, .count = 2000}, .use_cache = true};
    const struct reading follower = {{second, .count = 2000}, .use_cache = true};
    assert_true(schedule_should_follow(&leader, &follower));
    assert_false(schedule_should_follow(&leader, &(struct reading){{second, .count = 100}, .use_cache = true}));
    assert_false(schedule_should_follow(&leader, &(struct reading){follower.prompt, true, .owner.id = {"another"}}));
    leader.done = 900;
    assert_false(schedule_should_follow(&leader, &follower));
    assert_false(schedule_should_follow(&(struct reading){leader.prompt, .use_cache = false}, &follower));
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
