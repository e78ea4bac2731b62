#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "remote/rank_layers.h"

enum { LAYERS = 12, RANKS = 3 };

static void expect(double first_layer, const struct rank_memory memories[RANKS], int first_end, int second_end)
{
    double bytes[LAYERS] = {first_layer};
    for (int layer = 1; layer < LAYERS; layer++)
        bytes[layer] = 1;
    int ends[RANKS];
    rank_layers_divide(bytes, LAYERS, memories, RANKS, ends);
    assert_memory_equal(ends, ((int[]){first_end, second_end, LAYERS}), sizeof ends);
}

static void layers_follow_the_ram(void **state)
{
    (void)state;
    expect(1, (struct rank_memory[]){{16, 0}, {16, 0}, {16, 0}}, 4, 8);
    expect(1, (struct rank_memory[]){{8, 3}, {32, 1}, {8, 1}}, 2, 10);
}

static void a_model_that_fits_the_cards_follows_them(void **state)
{
    (void)state;
    expect(1, (struct rank_memory[]){{8, 12}, {32, 4}, {8, 8}}, 6, 8);
}

static void the_head_takes_the_place_of_layers(void **state)
{
    (void)state;
    expect(4, (struct rank_memory[]){{16, 0}, {16, 0}, {16, 0}}, 2, 7);
}

static void every_rank_gets_a_layer(void **state)
{
    (void)state;
    expect(1, (struct rank_memory[]){{1000, 0}, {1, 0}, {1, 0}}, 10, 11);
    expect(1, (struct rank_memory[]){{1, 0}, {1, 0}, {1000, 0}}, 1, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_follow_the_ram),
        cmocka_unit_test(a_model_that_fits_the_cards_follows_them),
        cmocka_unit_test(the_head_takes_the_place_of_layers),
        cmocka_unit_test(every_rank_gets_a_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
