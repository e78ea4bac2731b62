#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "stage/graph_shelf.h"

static char graphs[SHELF_GRAPHS + 2];

static struct gpu_graph *graph_of(int rows)
{
    return (struct gpu_graph *)&graphs[rows];
}

/* Returns the graph that made way. */
static struct gpu_graph *use(struct graph_shelf *shelf, int rows, bool is_there)
{
    struct gpu_graph *evicted, **graph = graph_shelf_find(shelf, (struct graph_shape){.rows = rows}, &evicted);
    assert_ptr_equal(*graph, is_there ? graph_of(rows) : NULL);
    *graph = graph_of(rows);
    return evicted;
}

static void the_graph_unused_longest_makes_way(void **state)
{
    (void)state;
    struct graph_shelf shelf = {0};
    for (int rows = 1; rows <= SHELF_GRAPHS; rows++)
        assert_null(use(&shelf, rows, false));
    assert_null(use(&shelf, 1, true));
    assert_ptr_equal(use(&shelf, SHELF_GRAPHS + 1, false), graph_of(2));
    assert_ptr_equal(use(&shelf, 2, false), graph_of(3));
    assert_null(use(&shelf, 1, true));
}

static void every_field_tells_shapes_apart(void **state)
{
    (void)state;
    const struct graph_shape others[] = {{.rows = 1, .kind = GRAPH_VERIFY},
                                         {.rows = 1, .is_shared = true},
                                         {.rows = 1, .reach = REACH_FAR},
                                         {.rows = 1, .head = SHORTLIST_HALF}};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        struct graph_shelf shelf = {0};
        struct gpu_graph *evicted;
        use(&shelf, 1, false);
        assert_null(*graph_shelf_find(&shelf, others[i], &evicted));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_graph_unused_longest_makes_way),
        cmocka_unit_test(every_field_tells_shapes_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
