/* The prefix cache's policy: what is kept, and where checkpoints go. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "serving/prefix_cache/placement.h"
#include "serving/prefix_cache/tree.h"

#define STATE (4 * MIB)
#define PAGE (64 * KIB)
#define LONGEST 20000
#define OPENER (-7)

/* A conversation that is number 0 up to `fork`, and its own from there. Valid until the next call. */
static int32_t *branch(int number, size_t fork)
{
    static int32_t ids[LONGEST];
    for (size_t i = 0; i < LONGEST; i++)
        ids[i] = (int32_t)i + (i < fork ? 0 : number * LONGEST);
    return ids;
}

static struct checkpoint *add(struct tree *tree, const int32_t *tokens, size_t length)
{
    struct checkpoint *checkpoint = tree_reserve(tree, (struct prefix){.tokens = tokens, length});
    if (checkpoint)
        tree_confirm(tree, checkpoint);
    return checkpoint;
}

static size_t usable(const struct tree *tree, int32_t *tokens, size_t count, bool rewinds)
{
    struct match match = {{tokens, .count = count}, .rewinds = rewinds};
    tree_find(tree, &match);
    return match.usable;
}

static void reading_resumes_before_the_first_difference(void **state)
{
    (void)state;
    struct tree *tree = tree_open(GIB, STATE, PAGE);
    add(tree, branch(0, 0), 500);
    add(tree, branch(0, 0), 100);
    add(tree, branch(0, 0), 300);
    assert_int_equal(usable(tree, branch(0, 0), 501, false), 500);
    assert_int_equal(usable(tree, branch(0, 0), 500, false), 300);
    assert_int_equal(usable(tree, branch(1, 300), 900, false), 300);
    assert_int_equal(usable(tree, branch(1, 299), 900, false), 100);
    assert_int_equal(usable(tree, branch(1, 99), 900, false), 0);
    tree_close(tree);
}

static void without_state_one_checkpoint_serves_every_position(void **state)
{
    (void)state;
    struct tree *tree = tree_open(GIB, 0, PAGE);
    add(tree, branch(0, 0), 200);
    const struct checkpoint *longer = add(tree, branch(0, 0), 500);
    assert_ptr_equal(tree_find_exact(tree, (struct prefix){.tokens = branch(0, 0), 200}), longer);
    assert_int_equal(usable(tree, branch(1, 299), 900, true), 299);
    assert_int_equal(usable(tree, branch(0, 0), 500, true), 499);
    tree_close(tree);
}

static void pages_are_shared_as_far_as_the_tokens_agree(void **state)
{
    (void)state;
    struct tree *tree = tree_open(GIB, STATE, PAGE);
    const struct checkpoint *first = add(tree, branch(0, 0), 3 * PAGE_TOKENS + 50);
    const struct checkpoint *earlier = add(tree, branch(0, 0), PAGE_TOKENS + 1);
    const struct checkpoint *later = add(tree, branch(0, 0), 3 * PAGE_TOKENS + 51);
    const struct checkpoint *other = add(tree, branch(1, 2 * PAGE_TOKENS - 1), 3 * PAGE_TOKENS);
    assert_ptr_equal(earlier->pages[1], first->pages[1]);
    assert_ptr_equal(later->pages[2], first->pages[2]);
    assert_ptr_not_equal(later->pages[3], first->pages[3]);
    assert_ptr_equal(other->pages[0], first->pages[0]);
    assert_ptr_not_equal(other->pages[1], first->pages[1]);
    assert_int_equal(tree_bytes(tree) / PAGE, 4 * STATE / PAGE + 4 + 1 + 2);
    tree_close(tree);
}

static void owners_share_nothing(void **state)
{
    (void)state;
    struct tree *tree = tree_open(GIB, 0, PAGE);
    const struct checkpoint *first = add(tree, branch(0, 0), 300);
    const struct prefix rival = {{"another"}, branch(0, 0), 400};
    struct match match = {{branch(0, 0), .count = 500}, .rewinds = true, .owner.id = rival.owner};
    assert_null(tree_find(tree, &match));
    assert_int_equal(match.common, 0);
    struct checkpoint *second = tree_reserve(tree, rival);
    tree_confirm(tree, second);
    assert_ptr_not_equal(second->pages[0], first->pages[0]);
    assert_ptr_equal(tree_find(tree, &match), second);
    assert_int_equal(usable(tree, branch(0, 0), 500, true), 300);
    tree_close(tree);
}

static void side_requests_outlast_a_long_conversation_only_when_it_is_old(void **state)
{
    (void)state;
    const size_t states[] = {STATE, 0};
    for (size_t kind = 0; kind < COUNT_OF(states); kind++) {
        struct tree *tree = tree_open(2 * states[kind] + 84 * PAGE, states[kind], PAGE);
        add(tree, branch(0, 0), 10000);
        for (int request = 1; request <= 200; request++) {
            tree_begin_request(tree);
            assert_non_null(add(tree, branch(request, 0), 200));
            if (request == 10 || request == 200)
                assert_int_equal(usable(tree, branch(0, 0), 10001, false), request == 10 ? 10000 : 0);
        }
        tree_close(tree);
    }
}

static void the_checkpoint_nearest_to_its_parent_goes_first(void **state)
{
    (void)state;
    struct tree *tree = tree_open(4 * STATE - 1, STATE, 0);
    add(tree, branch(0, 0), 2000);
    add(tree, branch(0, 0), 1050);
    add(tree, branch(0, 0), 1000);
    add(tree, branch(0, 0), 3000);
    assert_int_equal(usable(tree, branch(0, 0), 1500, false), 1000);
    assert_int_equal(usable(tree, branch(0, 0), 2500, false), 2000);
    tree_close(tree);
}

static void a_save_that_cannot_fit_or_is_worth_less_changes_nothing(void **state)
{
    (void)state;
    struct tree *tree = tree_open(STATE + 20 * PAGE, STATE, PAGE);
    struct checkpoint *held = add(tree, branch(0, 0), 1000);
    const void *buffer = held->state;
    assert_null(add(tree, branch(1, 0), 21 * PAGE_TOKENS));
    assert_null(add(tree, branch(1, 0), 100));
    held->busy = true;
    assert_null(add(tree, branch(1, 0), 1500));
    assert_int_equal(usable(tree, branch(0, 0), 1001, false), 1000);
    held->busy = false;
    assert_ptr_equal(add(tree, branch(1, 0), 1500)->state, buffer);
    tree_close(tree);
}

static void the_budget_holds_whatever_comes(void **state)
{
    (void)state;
    const size_t budgets[] = {5 * PAGE, 40 * PAGE, GIB};
    unsigned seed = 1;
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        struct tree *tree = tree_open(budgets[i], 3 * PAGE, PAGE);
        int added = 0;
        for (int request = 0; request < 2 * MAX_CHECKPOINTS; request++) {
            const int32_t *tokens = branch(request % 7, (size_t)(rand_r(&seed) % 4 * 100));
            const size_t length = 1 + (size_t)rand_r(&seed) % 2000;
            tree_begin_request(tree);
            added += !tree_find_exact(tree, (struct prefix){.tokens = tokens, length}) && add(tree, tokens, length);
            assert_true(tree_bytes(tree) <= budgets[i]);
        }
        assert_true(added > 10);
        tree_close(tree);
    }
}

static const struct turn_marks marks = {{OPENER}, 1};

/* A prompt with a turn beginning at each of `turns`, which end with 0. */
static struct placement chat(size_t count, size_t unit, const size_t *turns)
{
    int32_t *ids = branch(0, 0);
    for (ids[0] = OPENER; *turns; turns++)
        ids[*turns] = OPENER;
    return (struct placement){{ids, .count = count}, &marks, .unit = unit};
}

static void assert_places(struct checkpoint_places places, const size_t *expected, size_t count)
{
    assert_int_equal(places.count, count);
    assert_memory_equal(places.positions, expected, count * sizeof *expected);
}

static void a_chat_gets_checkpoints_at_its_turns(void **state)
{
    (void)state;
    struct placement placement = chat(10000, 1, (size_t[]){600, 700, 3900, 9000, 9995, 0});
    placement.departure = 2000;
    assert_places(placement_plan(&placement, 0, 10000), (size_t[]){601, 2000, 3901, 8192, 9001, 9996}, 6);
    assert_int_equal(placement_plan(&placement, 9996, 10000).count, 0);
    placement.unit = 16;
    assert_places(placement_plan(&placement, 0, 10000), (size_t[]){592, 2000, 3888, 8192, 8992, 9984}, 6);
}

static void a_reply_that_began_earlier_gets_a_checkpoint(void **state)
{
    (void)state;
    const struct placement placement = chat(500, 1, (size_t[]){100, 490, 0});
    assert_places(placement_plan(&placement, 110, 500), (size_t[]){491, 499}, 2);
}

static void checkpoints_lie_in_their_chunks_and_one_near_the_end(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (int trial = 0; trial < 500; trial++) {
        const size_t count = 40 + (size_t)rand_r(&seed) % 120, unit = trial % 2 ? 16 : 1;
        const size_t chunk = unit * (1 + (size_t)rand_r(&seed) % (100 / unit));
        size_t turns[6] = {0};
        for (int i = 0; i < 5; i++)
            turns[i] = (size_t)rand_r(&seed) % count;
        struct placement placement = chat(count, unit, turns);
        placement.departure = (size_t)rand_r(&seed) % count;
        size_t last = 0;
        for (size_t done = 0; done < count; done += chunk) {
            const size_t end = MIN(done + chunk, count);
            const struct checkpoint_places places = placement_plan(&placement, done, end);
            for (int i = 0; i < places.count; last = places.positions[i++]) {
                assert_in_range(places.positions[i], MAX(last, done) + 1, end);
                assert_int_equal(places.positions[i] % unit, 0);
            }
        }
        assert_in_range(count - last, 1, CHECKPOINT_SPACING + unit - 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_resumes_before_the_first_difference),
        cmocka_unit_test(without_state_one_checkpoint_serves_every_position),
        cmocka_unit_test(pages_are_shared_as_far_as_the_tokens_agree),
        cmocka_unit_test(side_requests_outlast_a_long_conversation_only_when_it_is_old),
        cmocka_unit_test(the_checkpoint_nearest_to_its_parent_goes_first),
        cmocka_unit_test(a_save_that_cannot_fit_or_is_worth_less_changes_nothing),
        cmocka_unit_test(the_budget_holds_whatever_comes),
        cmocka_unit_test(a_chat_gets_checkpoints_at_its_turns),
        cmocka_unit_test(a_reply_that_began_earlier_gets_a_checkpoint),
        cmocka_unit_test(checkpoints_lie_in_their_chunks_and_one_near_the_end),
        cmocka_unit_test(owners_share_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
