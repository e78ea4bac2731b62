/* The tokenizer on Qwen's vocabulary and its published vectors. test_tokenizer.py compares the other families. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "format/tokenizer.h"

enum { END_OF_TEXT = 151643, TURN_START = 151644, TURN_END = 151645, VOCABULARY = 151936 };

struct fixture {
    struct buffer path;
    struct gguf *gguf;
    struct tokenizer *tokenizer;
};

static struct fixture open_vocabulary(const char *family)
{
    const char *shared = getenv("STRATA_TEST_SHARED");
    if (!shared || access(shared, R_OK) != 0)
        skip();
    struct fixture fixture = {0};
    struct error err;
    buffer_printf(&fixture.path, "%s/golden/tokenizer/ggml-vocab-%s.gguf", shared, family);
    fixture.gguf = gguf_open(fixture.path.data, &err);
    fixture.tokenizer = fixture.gguf ? tokenizer_open(fixture.gguf, &err) : NULL;
    if (!fixture.tokenizer)
        fail_msg("%s", err.message);
    return fixture;
}

static void close_vocabulary(struct fixture *fixture)
{
    tokenizer_close(fixture->tokenizer);
    gguf_close(fixture->gguf);
    buffer_free(&fixture->path);
}

static struct token_list encode(const struct fixture *fixture, const char *text, size_t length, unsigned flags)
{
    struct token_list tokens = {0};
    struct error err;
    assert_true(tokenizer_encode(fixture->tokenizer, text, length, flags, &tokens, &err));
    return tokens;
}

static struct buffer read_beside(const struct fixture *fixture, const char *ending)
{
    struct buffer path = {0}, contents = {0};
    struct error err;
    buffer_printf(&path, "%s%s", fixture->path.data, ending);
    assert_true(file_read_all(path.data, &contents, &err));
    buffer_free(&path);
    return contents;
}

static void check_vectors(const char *family, int expected_count)
{
    static const char separator[] = "\n__ggml_vocab_test__\n";
    struct fixture fixture = open_vocabulary(family);
    struct buffer inputs = read_beside(&fixture, ".inp"), outputs = read_beside(&fixture, ".out");
    char *ids = outputs.data;
    int count = 0;
    for (const char *text = inputs.data, *end; (end = strstr(text, separator)); text = end + strlen(separator)) {
        struct token_list tokens = encode(&fixture, text, (size_t)(end - text), 0);
        for (size_t i = 0; i < tokens.count; i++) {
            assert_int_not_equal(*ids, '\n');
            assert_int_equal(tokens.ids[i], strtol(ids, &ids, 10));
        }
        assert_int_equal(*ids++, '\n');
        token_list_free(&tokens);
        count++;
    }
    assert_int_equal(count, expected_count);
    buffer_free(&inputs);
    buffer_free(&outputs);
    close_vocabulary(&fixture);
}

static void published_vectors_match(void **state)
{
    (void)state;
    check_vectors("qwen2", 46);
    check_vectors("qwen35", 50);
}

static void check_round_trip(const struct fixture *fixture, struct buffer *text)
{
    struct token_list tokens = encode(fixture, text->data, text->length, 0);
    struct buffer decoded = {0};
    for (size_t i = 0; i < tokens.count; i++) {
        const struct gguf_string piece = tokenizer_piece(fixture->tokenizer, tokens.ids[i]);
        buffer_append(&decoded, piece.data, piece.length);
    }
    assert_int_equal(decoded.length, text->length);
    assert_memory_equal(decoded.data, text->data, text->length);
    buffer_free(&decoded);
    buffer_free(text);
    token_list_free(&tokens);
}

static void any_bytes_come_back(void **state)
{
    (void)state;
    struct fixture fixture = open_vocabulary("qwen35");
    struct buffer text = {0};
    for (int pair = 0; pair < 0x10000; pair++)
        buffer_append(&text, (uint8_t[]){(uint8_t)(pair >> 8), (uint8_t)pair}, 2);
    buffer_append_text(&text, "surrogate \xed\xa0\x80, too high \xf4\x90\x80\x80, cut short \xf0\x9f\x98");
    check_round_trip(&fixture, &text);
    close_vocabulary(&fixture);
}

static void words_of_a_megabyte_come_back(void **state)
{
    (void)state;
    static const char *const units[] = {"a", " ", " \n", "\xff", "<", "\u0301"};
    struct fixture fixture = open_vocabulary("qwen2");
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct buffer text = {0};
        while (text.length < MIB)
            buffer_append_text(&text, units[i]);
        check_round_trip(&fixture, &text);
    }
    close_vocabulary(&fixture);
}

static void a_word_far_past_the_limit_is_not_read_to_its_end(void **state)
{
    (void)state;
    struct fixture fixture = open_vocabulary("qwen2");
    char *word = mmap(NULL, 32 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(word, MIB, PROT_READ | PROT_WRITE), 0);
    memset(word, 'a', MIB);
    struct token_list tokens = {.limit = 1000};
    struct error err;
    assert_false(tokenizer_encode(fixture.tokenizer, word, 32 * MIB, 0, &tokens, &err));
    assert_non_null(strstr(err.message, "more than 1000 tokens"));
    token_list_free(&tokens);
    munmap(word, 32 * MIB);
    close_vocabulary(&fixture);
}

static void a_limit_changes_no_id_of_a_long_text_that_fits(void **state)
{
    (void)state;
    struct fixture fixture = open_vocabulary("qwen2");
    struct buffer text = {0};
    buffer_printf(&text, "so%*s", 300001, "long");
    struct token_list whole = encode(&fixture, text.data, text.length, 0), limited = {.limit = 10000};
    struct error err;
    assert_true(tokenizer_encode(fixture.tokenizer, text.data, text.length, 0, &limited, &err));
    assert_int_equal(limited.count, whole.count);
    assert_memory_equal(limited.ids, whole.ids, whole.count * sizeof *whole.ids);
    token_list_free(&whole);
    token_list_free(&limited);
    buffer_free(&text);
    close_vocabulary(&fixture);
}

static void only_end_markers_end_a_reply(void **state)
{
    (void)state;
    struct fixture fixture = open_vocabulary("qwen2");
    for (int32_t id = -1; id <= VOCABULARY; id++)
        assert_int_equal(tokenizer_ends_reply(fixture.tokenizer, id), id == END_OF_TEXT || id == TURN_END);
    assert_true(tokenizer_is_control(fixture.tokenizer, TURN_START));
    assert_false(tokenizer_is_control(fixture.tokenizer, 0));
    assert_int_equal(tokenizer_piece(fixture.tokenizer, -1).length, 0);
    assert_int_equal(tokenizer_piece(fixture.tokenizer, VOCABULARY).length, 0);
    close_vocabulary(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_vectors_match),
        cmocka_unit_test(any_bytes_come_back),
        cmocka_unit_test(words_of_a_megabyte_come_back),
        cmocka_unit_test(a_word_far_past_the_limit_is_not_read_to_its_end),
        cmocka_unit_test(a_limit_changes_no_id_of_a_long_text_that_fits),
        cmocka_unit_test(only_end_markers_end_a_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
