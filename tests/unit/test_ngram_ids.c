/* The n-gram hash with Qwen3.8-Flash-Next's constants, whose products need all 63 bits. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "model/embeddings.h"

#define END_OF_TEXT 248044

static void expect_rows(const int32_t *tokens, int position, const uint64_t rows[4])
{
    static const int excess[] = {3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171};
    struct ngram_config ngram = {.size = 3,
                                 .heads_per_size = 8,
                                 .heads = 16,
                                 .boundary_token = END_OF_TEXT,
                                 .multipliers = {23703573157769, 20109073645365, 8052911324071}};
    for (int head = 0; head < ngram.heads; head++) {
        ngram.head_rows[head] = 20000000 + excess[head];
        ngram.head_offsets[head + 1] = ngram.head_offsets[head] + ngram.head_rows[head];
    }
    uint64_t ids[MAX_NGRAM_HEADS];
    embeddings_ngram_ids(&ngram, tokens, position, ids);
    assert_memory_equal(((const uint64_t[]){ids[0], ids[7], ids[8], ids[15]}), rows, 4 * sizeof *rows);
}

static void rows_match_the_real_model(void **state)
{
    (void)state;
    const int32_t tokens[] = {5, 6, END_OF_TEXT, 248045, 846, 198};
    const uint64_t rows[3][4] = {{13981229, 146384625, 173637879, 312970430},
                                 {4908448, 159207155, 170314019, 308659387},
                                 {4582007, 145212418, 163775156, 317942745}};
    for (int i = 0; i < 3; i++) {
        expect_rows(tokens + 3, i, rows[i]);
        expect_rows(tokens, 3 + i, rows[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_match_the_real_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
