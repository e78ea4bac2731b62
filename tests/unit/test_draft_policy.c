#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "serving/draft_policy.h"

/* The milliseconds of a decode step's first row and of each further one, and of a token from the draft layer. */
struct machine {
    double plain, row, layer;
};

static const struct machine resident = {3.9, 0.53, 0.4}, offloaded = {10, 4, 0.4}, computing = {10, 10, 1};

#define GRAPH_MILLISECONDS 20

struct world {
    struct draft_policy policy;
    struct machine machine;
    int conversations;
    uint64_t random;
    bool recorded[MAX_DECODE_ROWS + 1];
};

static double uniform(struct world *world)
{
    world->random = world->random * 6364136223846793005u + 1442695040888963407u;
    return (double)(world->random >> 11) * 0x1p-53;
}

/* Runs one step, whose time is off by up to a fifth, and adds to `tokens`. Returns its time without that noise. */
static double simulate_step(struct world *world, double acceptance, int *tokens)
{
    struct draft_choice choices[MAX_DECODE_ROWS];
    for (int i = 0; i < world->conversations; i++)
        choices[i] = (struct draft_choice){SOURCE_LAYER, .limit = MAX_DECODE_ROWS - 1};
    draft_policy_choose(&world->policy, choices, world->conversations);
    int rows = 0, depth = 0;
    for (int i = 0; i < world->conversations; i++) {
        int right = 0;
        while (right < choices[i].count && uniform(world) < acceptance)
            right++;
        if (choices[i].count)
            draft_policy_record_guess(&world->policy, SOURCE_LAYER, right, right < choices[i].count);
        *tokens += 1 + right;
        rows += 1 + choices[i].count;
        depth = MAX(depth, choices[i].count);
    }
    assert_in_range(rows, world->conversations, MAX_DECODE_ROWS);
    const struct machine *machine = &world->machine;
    const double decode = machine->plain + (rows - 1) * machine->row + (world->recorded[rows] ? 0 : GRAPH_MILLISECONDS);
    world->recorded[rows] = true;
    draft_policy_record_decode(&world->policy, world->conversations, rows, decode * (0.8 + 0.4 * uniform(world)));
    if (depth)
        draft_policy_record_layer(&world->policy, depth, depth * machine->layer);
    return decode + depth * machine->layer;
}

/* Against one conversation without drafts. */
static double speed_up(struct world *world, double acceptance, int steps)
{
    int tokens = 0;
    double time = 0;
    for (int i = 0; i < steps; i++)
        time += simulate_step(world, acceptance, &tokens);
    return tokens * world->machine.plain / time;
}

/* After a short warm-up, and for the unluckiest of several seeds. */
static double worst_speed_up(struct machine machine, int conversations, double acceptance)
{
    double worst = MAX_DECODE_ROWS;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        struct world world = {.machine = machine, .conversations = conversations, .random = seed};
        speed_up(&world, acceptance, 64);
        const double measured = speed_up(&world, acceptance, 2000);
        worst = MIN(worst, measured);
    }
    return worst;
}

static void good_drafts_gain_nearly_what_the_best_length_would(void **state)
{
    (void)state;
    assert_true(worst_speed_up(resident, 1, 0.75) > 1.52);  /* always 3 would give 1.59 */
    assert_true(worst_speed_up(offloaded, 1, 0.75) > 1.18); /* always 2: 1.23 */
    assert_true(worst_speed_up(resident, 1, 1) > 2.9);      /* always 7: 3.00 */
    assert_true(worst_speed_up(resident, 4, 0.75) > 3.3);   /* always 1 each: 3.41 */
}

static void drafts_that_lose_cost_under_two_percent(void **state)
{
    (void)state;
    assert_true(worst_speed_up(resident, 1, 0) > 0.98);
    assert_true(worst_speed_up(offloaded, 1, 0) > 0.98);
    assert_true(worst_speed_up(computing, 1, 0) > 0.98);
    assert_true(worst_speed_up(computing, 1, 0.4) > 0.98);
}

static void the_length_follows_a_change_of_acceptance(void **state)
{
    (void)state;
    struct world world = {.machine = resident, .conversations = 1};
    speed_up(&world, 0, 5000);
    speed_up(&world, 0.9, 300);
    assert_true(speed_up(&world, 0.9, 300) > 1.9);
    speed_up(&world, 0, 100);
    assert_true(speed_up(&world, 0, 300) > 0.97);
}

static void a_machine_that_slows_does_not_make_old_sizes_look_good(void **state)
{
    (void)state;
    struct world world = {.machine = offloaded, .conversations = 1};
    speed_up(&world, 0.95, 300);
    speed_up(&world, 0.1, 300);
    world.machine = (struct machine){3 * offloaded.plain, 3 * offloaded.row, offloaded.layer};
    assert_true(speed_up(&world, 0.1, 100) > 0.97);
}

static void rows_go_to_the_likeliest_source_within_its_limit(void **state)
{
    (void)state;
    struct draft_policy policy = {0};
    for (int i = 0; i < 50; i++) {
        draft_policy_record_decode(&policy, 3, 3, 1);
        draft_policy_record_guess(&policy, SOURCE_LONG_MATCH, 7, false);
        draft_policy_record_guess(&policy, SOURCE_SHORT_MATCH, 0, true);
    }
    policy.probe_debt = 100;
    struct draft_choice choices[] = {{SOURCE_SHORT_MATCH, 7, -1}, {SOURCE_LONG_MATCH, 4, -1}, {SOURCE_LAYER, 0, -1}};
    draft_policy_choose(&policy, choices, 3);
    assert_int_equal(choices[0].count, 0);
    assert_int_equal(choices[1].count, 4);
    assert_int_equal(choices[2].count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(good_drafts_gain_nearly_what_the_best_length_would),
        cmocka_unit_test(drafts_that_lose_cost_under_two_percent),
        cmocka_unit_test(the_length_follows_a_change_of_acceptance),
        cmocka_unit_test(a_machine_that_slows_does_not_make_old_sizes_look_good),
        cmocka_unit_test(rows_go_to_the_likeliest_source_within_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
