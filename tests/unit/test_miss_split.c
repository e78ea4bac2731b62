#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "experts/miss_split.h"
#include "experts/pacer.h"

static int fetched_over(int layers, struct miss_costs costs, int misses)
{
    double carry = 0;
    int fetched = 0;
    for (int layer = 0; layer < layers; layer++) {
        const int count = miss_split_for_link(costs, misses, &carry);
        assert_in_range(count, 0, misses);
        fetched += count;
    }
    return fetched;
}

static void both_sides_end_together(void **state)
{
    (void)state;
    assert_int_equal(fetched_over(1, (struct miss_costs){.link = 1, .cpu = 3}, 8), 6);
    assert_int_equal(fetched_over(1, (struct miss_costs){.link = 4, .cpu = 1}, 10), 2);
}

static void the_remainder_is_carried(void **state)
{
    (void)state;
    assert_int_equal(fetched_over(100, (struct miss_costs){.link = 1, .cpu = 1}, 1), 50);
    assert_int_equal(fetched_over(100, (struct miss_costs){.link = 1, .cpu = 1}, 3), 150);
}

static void a_slow_side_rarely_holds_up_a_layer_but_is_still_measured(void **state)
{
    (void)state;
    assert_in_range(fetched_over(1000, (struct miss_costs){.link = 6, .cpu = 1}, 2), 1, 20);
    assert_in_range(2000 - fetched_over(1000, (struct miss_costs){.link = 1, .cpu = 6}, 2), 1, 20);
}

static void a_mean_follows_a_change_but_not_a_stall(void **state)
{
    (void)state;
    double mean = 1;
    miss_cost_observe(&mean, 1000, 1);
    assert_true(mean < 1.5);
    for (int i = 0; i < 100; i++)
        miss_cost_observe(&mean, 40, 2);
    assert_true(fabs(mean - 20) < 0.1);
}

static void paced_traffic_queues_for_one_budget(void **state)
{
    (void)state;
    struct pacer pacer = {.rate = 100};
    assert_true(pacer_book(&pacer, 100, 10) == 11);
    assert_true(pacer_book(&pacer, 200, 10.5) == 13);
    assert_true(pacer_book(&pacer, 50, 20) == 20.5);
    assert_true(pacer_book(&(struct pacer){0}, 1000, 7) == 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_end_together),
        cmocka_unit_test(the_remainder_is_carried),
        cmocka_unit_test(a_slow_side_rarely_holds_up_a_layer_but_is_still_measured),
        cmocka_unit_test(a_mean_follows_a_change_but_not_a_stall),
        cmocka_unit_test(paced_traffic_queues_for_one_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
