/* The conversation cache's policy: what is kept, and where checkpoints go. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/cache/placement.h"
#include "engine/cache/tree.h"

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
    struct checkpoint *checkpoint = tree_reserve(tree, tokens, length);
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
    assert_ptr_equal(tree_find_exact(tree, branch(0, 0), 200), longer);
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
            added += !tree_find_exact(tree, tokens, length) && add(tree, tokens, length);
            assert_true(tree_bytes(tree) <= budgets[i]);
        }
        assert_true(added > 10);
        tree_close(tree);
    }
}

static const struct turn_marks marks = {{OPENER}, 1};

/* A prompt with a turn beginning at each of `turns`, which end with 0. */
static struct placement chat(size_t count, size_t chunk, const size_t *turns)
{
    int32_t *ids = branch(0, 0);
    for (ids[0] = OPENER; *turns; turns++)
        ids[*turns] = OPENER;
    return (struct placement){{ids, .count = count}, &marks, .chunk = chunk};
}

static void assert_snapshots(const struct planned_step *step, const size_t *expected, size_t count)
{
    assert_int_equal(step->snapshot_count, count);
    assert_memory_equal(step->snapshots, expected, count * sizeof *expected);
}

static void a_chat_is_one_chunk_and_a_window(void **state)
{
    (void)state;
    struct placement placement = chat(10000, 16384, (size_t[]){600, 700, 3900, 9000, 9995, 0});
    placement.departure = 2000;
    const struct planned_step step = placement_plan(&placement, 0);
    assert_int_equal(step.end, 9996);
    assert_true(step.keep_end);
    assert_snapshots(&step, (size_t[]){601, 2000, 3901, 8192, 9001}, 5);

    const struct planned_step last = placement_plan(&placement, step.end);
    assert_true(last.end == 10000 && !last.keep_end && !last.snapshot_count);
}

static void a_reply_that_began_earlier_gets_a_snapshot(void **state)
{
    (void)state;
    const struct placement placement = chat(500, 512, (size_t[]){100, 490, 0});
    const struct planned_step step = placement_plan(&placement, 98);
    assert_true(step.end == 499 && step.keep_end);
    assert_snapshots(&step, (size_t[]){490}, 1);
}

static void steps_obey_the_engine_and_ignore_the_cache(void **state)
{
    (void)state;
    unsigned seed = 2;
    for (int trial = 0; trial < 500; trial++) {
        const size_t count = 2 + (size_t)rand_r(&seed) % 120;
        size_t turns[6] = {0};
        for (int i = 0; i < 5; i++)
            turns[i] = (size_t)rand_r(&seed) % count;
        const struct placement plain = chat(count, 1 + (size_t)rand_r(&seed) % 100, turns);
        struct placement departing = plain;
        departing.departure = (size_t)rand_r(&seed) % count;
        size_t last_kept = 0;
        for (size_t done = 0; done < count;) {
            const struct planned_step step = placement_plan(&departing, done);
            assert_int_equal(step.end, placement_plan(&plain, done).end);
            assert_in_range(step.end, done + 1, MIN(count, done + plain.chunk));
            for (int i = 0; i < step.snapshot_count; i++)
                assert_in_range(step.snapshots[i], (i ? step.snapshots[i - 1] : done) + WINDOW_ROWS + 1,
                                step.end - WINDOW_ROWS - 1);
            last_kept = step.keep_end ? step.end : last_kept;
            done = step.end;
        }
        assert_in_range(count - last_kept, 1, WINDOW_ROWS);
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
        cmocka_unit_test(a_chat_is_one_chunk_and_a_window),
        cmocka_unit_test(a_reply_that_began_earlier_gets_a_snapshot),
        cmocka_unit_test(steps_obey_the_engine_and_ignore_the_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
