/* The tokenizer on hard input, with a vocabulary that is made here, and on Qwen's published vocabularies in ../shared.
 * test_tokenizer.py compares its ids with those of the `tokenizers` library. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "format/gguf_writer.h"
#include "format/tokenizer.h"
#include "format/vocabulary.h"

/* The made vocabulary has the bytes, then runs of 2, 4, ... 128 of each of these, then Qwen's first markers. */
static const uint8_t run_bytes[] = {'a', ' ', '<', 0xff};
static const char *const markers[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>"};

enum { DOUBLINGS = 7, LONGEST_RUN = 1 << DOUBLINGS, RUNS = COUNT_OF(run_bytes) * DOUBLINGS };
enum { MADE_FIRST_MARKER = 256 + RUNS, MADE_TOKENS = MADE_FIRST_MARKER + COUNT_OF(markers) };
enum { QWEN_FIRST_MARKER = 151643, QWEN_TOKENS = 151936 };

struct fixture {
    struct buffer path;
    struct gguf *gguf;
    struct tokenizer *tokenizer;
};

static void load(struct fixture *fixture)
{
    struct error err;
    fixture->gguf = gguf_open(fixture->path.data, &err);
    fixture->tokenizer = fixture->gguf ? tokenizer_open(fixture->gguf, &err) : NULL;
    if (!fixture->tokenizer)
        fail_msg("%s", err.message);
}

static struct fixture open_published(const char *family)
{
    const char *shared = getenv("STRATA_TEST_SHARED");
    if (!shared || access(shared, F_OK) != 0)
        skip();
    struct fixture fixture = {0};
    buffer_printf(&fixture.path, "%s/golden/tokenizer/ggml-vocab-%s.gguf", shared, family);
    load(&fixture);
    return fixture;
}

static bool prints(int byte)
{
    return (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
}

/* In GPT-2's alphabet, the bytes that do not print are numbered from U+0100. */
static void spell_run(struct buffer *spelling, int byte, int length)
{
    int32_t code = prints(byte) ? byte : 0x100;
    for (int lower = 0; !prints(byte) && lower < byte; lower++)
        code += !prints(lower);
    uint8_t letter[4];
    for (int i = 0; i < length; i++)
        buffer_append(spelling, letter, (size_t)utf8proc_encode_char(code, letter));
}

/* Writes a token, or with `is_merge` the two halves that make it. */
static void write_run(struct gguf_writer *writer, int byte, int length, bool is_merge)
{
    struct buffer spelling = {0};
    spell_run(&spelling, byte, length / 2);
    buffer_append_text(&spelling, is_merge ? " " : "");
    spell_run(&spelling, byte, length - length / 2);
    gguf_write_text_element(writer, (struct gguf_string){spelling.data, spelling.length});
    buffer_free(&spelling);
}

static void write_vocabulary(struct gguf_writer *writer)
{
    gguf_write_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, MADE_TOKENS);
    for (int byte = 0; byte < 256; byte++)
        write_run(writer, byte, 1, false);
    for (int run = 0; run < RUNS; run++)
        write_run(writer, run_bytes[run / DOUBLINGS], 2 << run % DOUBLINGS, false);
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        gguf_write_text_element(writer, (struct gguf_string){markers[i], strlen(markers[i])});
    gguf_write_array(writer, "tokenizer.ggml.token_type", GGUF_I32, MADE_TOKENS);
    for (int id = 0; id < MADE_TOKENS; id++)
        gguf_write_integer_element(writer, GGUF_I32, id < MADE_FIRST_MARKER ? TOKEN_NORMAL : TOKEN_CONTROL);
    gguf_write_array(writer, "tokenizer.ggml.merges", GGUF_STRING, RUNS);
    for (int run = 0; run < RUNS; run++)
        write_run(writer, run_bytes[run / DOUBLINGS], 2 << run % DOUBLINGS, true);
}

static struct fixture open_made(const char *family)
{
    struct gguf_writer writer = {0};
    gguf_write_text(&writer, "tokenizer.ggml.model", "gpt2");
    gguf_write_text(&writer, "tokenizer.ggml.pre", family);
    write_vocabulary(&writer);
    struct buffer file = {0};
    struct error err;
    assert_true(gguf_writer_finish(&writer, &file, &err));

    struct fixture fixture = {0};
    buffer_printf(&fixture.path, "%s/strata-vocabulary-XXXXXX", P_tmpdir);
    const int descriptor = mkstemp(fixture.path.data);
    assert_int_equal(write(descriptor, file.data, file.length), file.length);
    close(descriptor);
    load(&fixture);
    unlink(fixture.path.data);
    buffer_free(&file);
    gguf_writer_free(&writer);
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
    struct fixture fixture = open_published(family);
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

static void check_any_bytes(const struct fixture *fixture)
{
    struct buffer text = {0};
    for (int pair = 0; pair < 0x10000; pair++)
        buffer_append(&text, (uint8_t[]){(uint8_t)(pair >> 8), (uint8_t)pair}, 2);
    buffer_append_text(&text, "surrogate \xed\xa0\x80, too high \xf4\x90\x80\x80, cut short \xf0\x9f\x98");
    check_round_trip(fixture, &text);
}

static void any_bytes_come_back(void **state)
{
    (void)state;
    struct fixture fixture = open_made("qwen35");
    check_any_bytes(&fixture);
    close_vocabulary(&fixture);
}

static void published_vocabulary_gives_any_bytes_back(void **state)
{
    (void)state;
    struct fixture fixture = open_published("qwen35");
    check_any_bytes(&fixture);
    close_vocabulary(&fixture);
}

static void words_of_a_megabyte_come_back(void **state)
{
    (void)state;
    static const char *const units[] = {"a", " ", " \n", "\xff", "<", "\u0301"};
    struct fixture fixture = open_made("qwen2");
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
    struct fixture fixture = open_made("qwen2");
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
    struct fixture fixture = open_made("qwen2");
    struct buffer text = {0};
    buffer_printf(&text, "so%*s", 300001, "long");
    struct token_list whole = encode(&fixture, text.data, text.length, 0), limited = {.limit = 10000};
    struct error err;
    assert_true(tokenizer_encode(fixture.tokenizer, text.data, text.length, 0, &limited, &err));
    assert_int_equal(whole.count, 2 + 299996 / LONGEST_RUN + 4 + 5); /* the rest of the run is 64 + 16 + 8 + 4 spaces */
    assert_int_equal(limited.count, whole.count);
    assert_memory_equal(limited.ids, whole.ids, whole.count * sizeof *whole.ids);
    token_list_free(&whole);
    token_list_free(&limited);
    buffer_free(&text);
    close_vocabulary(&fixture);
}

static void check_markers(const struct fixture *fixture, int32_t end_of_text, int32_t token_count)
{
    const int32_t turn_start = end_of_text + 1, turn_end = end_of_text + 2;
    for (int32_t id = -1; id <= token_count; id++)
        assert_int_equal(tokenizer_ends_reply(fixture->tokenizer, id), id == end_of_text || id == turn_end);
    assert_true(tokenizer_is_control(fixture->tokenizer, turn_start));
    assert_false(tokenizer_is_control(fixture->tokenizer, 0));
    assert_int_equal(tokenizer_piece(fixture->tokenizer, -1).length, 0);
    assert_int_equal(tokenizer_piece(fixture->tokenizer, token_count).length, 0);
}

static void only_end_markers_end_a_reply(void **state)
{
    (void)state;
    struct fixture fixture = open_made("qwen2");
    check_markers(&fixture, MADE_FIRST_MARKER, MADE_TOKENS);
    close_vocabulary(&fixture);
}

static void published_end_markers_end_a_reply(void **state)
{
    (void)state;
    struct fixture fixture = open_published("qwen2");
    check_markers(&fixture, QWEN_FIRST_MARKER, QWEN_TOKENS);
    close_vocabulary(&fixture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_bytes_come_back),
        cmocka_unit_test(words_of_a_megabyte_come_back),
        cmocka_unit_test(a_word_far_past_the_limit_is_not_read_to_its_end),
        cmocka_unit_test(a_limit_changes_no_id_of_a_long_text_that_fits),
        cmocka_unit_test(only_end_markers_end_a_reply),
        cmocka_unit_test(published_vectors_match),
        cmocka_unit_test(published_vocabulary_gives_any_bytes_back),
        cmocka_unit_test(published_end_markers_end_a_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
