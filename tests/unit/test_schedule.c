#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "serving/schedule.h"

/* Decode steps of one second until the prompt of sequence 1 gets a chunk. */
static int steps_until_prefill(struct schedule *schedule, unsigned decoding)
{
    int steps = 0;
    for (; schedule_next_prefill(schedule, 1U << 1, decoding) < 0 && steps < 1000; steps++)
        schedule_record_decode(schedule, 1);
    return steps;
}

static void a_long_prompt_leaves_a_slice_of_each_chunk_to_decoding(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    assert_int_equal(steps_until_prefill(&schedule, 1), 0);
    schedule_record_chunk(&schedule, 100, false);
    assert_int_equal(steps_until_prefill(&schedule, 1), 25);
    schedule_record_chunk(&schedule, 0.01, false);
    assert_int_equal(steps_until_prefill(&schedule, 1), 1);
    schedule_record_chunk(&schedule, 100, false);
    assert_int_equal(steps_until_prefill(&schedule, 0), 0);
}

static void short_prompts_hold_decoding_up_only_if_they_join_it(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    schedule_record_chunk(&schedule, 8, true);
    assert_int_equal(steps_until_prefill(&schedule, 1), 0);
    schedule_record_chunk(&schedule, 8, false);
    assert_int_equal(steps_until_prefill(&schedule, 1), 2);
}

static void prompts_alternate(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    for (int i = 0; i < 4; i++) {
        assert_int_equal(schedule_next_prefill(&schedule, 1U << 0 | 1U << 2, 0), i % 2 ? 0 : 2);
        schedule_record_chunk(&schedule, 1, false);
    }
}

static void a_prompt_waits_while_its_own_start_is_in_prefill(void **state)
{
    (void)state;
    static int32_t first[2000], second[2000] = {[1000] = 1};
    struct prefill leader = {{first, .count = 2000}, .use_cache = true};
    const struct prefill follower = {{second, .count = 2000}, .use_cache = true};
    assert_true(schedule_should_follow(&leader, &follower));
    assert_false(schedule_should_follow(&leader, &(struct prefill){{second, .count = 100}, .use_cache = true}));
    assert_false(schedule_should_follow(&leader, &(struct prefill){follower.prompt, true, .owner.id = {"another"}}));
    leader.done = 900;
    assert_false(schedule_should_follow(&leader, &follower));
    assert_false(schedule_should_follow(&(struct prefill){leader.prompt, .use_cache = false}, &follower));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_prompt_leaves_a_slice_of_each_chunk_to_decoding),
        cmocka_unit_test(short_prompts_hold_decoding_up_only_if_they_join_it),
        cmocka_unit_test(prompts_alternate),
        cmocka_unit_test(a_prompt_waits_while_its_own_start_is_in_prefill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
