#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "experts/chunk_policy.h"

#define LINK 1.0 /* seconds a byte */

/* Runs chunks whose ways take the given seconds a byte, and returns how many were shared. */
static int shared_of(struct chunk_policy *policy, int chunks, int rows, double shared_seconds, double plain_seconds)
{
    int shared = 0;
    for (int i = 0; i < chunks; i++) {
        const enum chunk_way way = chunk_policy_choose(policy, rows, LINK);
        assert_true(way == CHUNK_SHARED || way == chunk_plain_way(rows));
        chunk_policy_observe(policy, rows, way, 100 * (way == CHUNK_SHARED ? shared_seconds : plain_seconds), 100);
        shared += way == CHUNK_SHARED;
    }
    return shared;
}

static void a_fixed_setting_ignores_measurements(void **state)
{
    (void)state;
    assert_int_equal(shared_of(&(struct chunk_policy){.share = 0.5}, 50, 2000, 9, 1), 50);
    assert_int_equal(shared_of(&(struct chunk_policy){.share = SHARE_OFF}, 50, 2000, 0.1, 1), 0);
    assert_int_equal(chunk_plain_way(1023), CHUNK_STAGED);
    assert_int_equal(chunk_plain_way(1024), CHUNK_STREAMED);
}

static void auto_never_tries_the_link_alone_while_sharing_beats_its_bytes(void **state)
{
    (void)state;
    assert_int_equal(shared_of(&(struct chunk_policy){.share = SHARE_AUTO}, 500, 2000, 0.9, 1.1), 500);
}

static void auto_backs_off_where_sharing_loses_and_comes_back(void **state)
{
    (void)state;
    struct chunk_policy policy = {.share = SHARE_AUTO};
    assert_in_range(shared_of(&policy, 200, 2000, 1.5, 1.1), 1, 15);
    assert_int_equal(shared_of(&policy, 10, 500, 0.5, 1.1), 10);
    assert_in_range(shared_of(&policy, 200, 2000, 0.8, 1.1), 160, 200);
}

static void the_cpu_takes_experts_until_both_sides_end_together(void **state)
{
    (void)state;
    const int rows[] = {1, 1, 2, 4, 8, 16, 32, 64};
    const struct chunk_policy automatic = {.share = SHARE_AUTO};
    /* With 4 experts the CPU needs 12 and the link 12. */
    assert_int_equal(chunk_policy_cpu_experts(&automatic, rows, 8, (struct cpu_share_costs){{1, 1}, 3, 0}), 4);
    assert_int_equal(chunk_policy_cpu_experts(&automatic, rows, 8, (struct cpu_share_costs){{100, 1}, 3, 0}), 0);
    /* From 16 rows on, the results would be more bytes than the expert. */
    assert_int_equal(chunk_policy_cpu_experts(&automatic, rows, 8, (struct cpu_share_costs){{1e-3, 1e-3}, 10, 1}), 5);
    assert_int_equal(
        chunk_policy_cpu_experts(&(struct chunk_policy){.share = 0.25}, rows, 8, (struct cpu_share_costs){0}), 2);
    assert_int_equal(chunk_policy_cpu_experts(&(struct chunk_policy){.share = 1}, rows, 8, (struct cpu_share_costs){0}),
                     8);
}

static void both_parts_of_the_cost_are_learnt(void **state)
{
    (void)state;
    struct expert_cost cost = {1, 20};
    for (int batch = 0; batch < 400; batch++) {
        const int experts = 24, picks = experts << batch % 7;
        expert_cost_observe(&cost, experts, picks, 60.0 * experts + 3.0 * picks);
    }
    assert_true(fabs(cost.expert - 60) < 1 && fabs(cost.pick - 3) < 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fixed_setting_ignores_measurements),
        cmocka_unit_test(auto_never_tries_the_link_alone_while_sharing_beats_its_bytes),
        cmocka_unit_test(auto_backs_off_where_sharing_loses_and_comes_back),
        cmocka_unit_test(the_cpu_takes_experts_until_both_sides_end_together),
        cmocka_unit_test(both_parts_of_the_cost_are_learnt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
