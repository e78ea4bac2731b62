/* The GGUF reader on small files that are whole, damaged or divided. Whole models from other writers are in pytest. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/disk.h"
#include "base/numbers.h"
#include "format/gguf_writer.h"

#define FIRST "m-00001-of-00003.gguf"
#define SECOND "m-00002-of-00003.gguf"
#define THIRD "m-00003-of-00003.gguf"
#define SINGLE "m.gguf"

enum { VERSION_AT = 4, TENSOR_COUNT_AT = 8, KEY_COUNT_AT = 16 };

/* Of a matrix's table entry, from the end of its name. */
enum { RANK_AT = 0, COLUMNS_AT = 4, ROWS_AT = 12, TYPE_AT = 20, OFFSET_AT = 24 };

static struct path folder;

static int enter_folder(void **state)
{
    (void)state;
    folder = path_format("%s/strata-gguf-XXXXXX", P_tmpdir);
    return mkdtemp(folder.text) ? chdir(folder.text) : -1;
}

static int remove_folder(void **state)
{
    (void)state;
    const char *const names[] = {FIRST, SECOND, THIRD, SINGLE};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unlink(names[i]);
    return rmdir(folder.text);
}

static void save(const char *path, const void *bytes, size_t length)
{
    unlink(path); /* Truncating instead would wait for the disk. */
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(bytes, 1, length, stream), length);
    assert_int_equal(fclose(stream), 0);
}

static void save_and_free(const char *path, struct buffer file)
{
    save(path, file.data, file.length);
    buffer_free(&file);
}

static void add_matrix(struct gguf_writer *writer, const char *name)
{
    gguf_write_tensor(writer, name, QUANT_Q8_0, (size_t[]){64, 16, 1, 1});
}

/* Each byte of the data is the low byte of its offset. */
static struct buffer finish(struct gguf_writer *writer)
{
    struct buffer file = {0};
    struct error err;
    assert_true(gguf_writer_finish(writer, &file, &err));
    for (size_t i = 0; i < writer->data_bytes; i++)
        buffer_append(&file, &(uint8_t){(uint8_t)i}, 1);
    gguf_writer_free(writer);
    return file;
}

static struct buffer sample(void)
{
    struct gguf_writer writer = {0};
    gguf_write_text(&writer, "text", "llama");
    gguf_write_f32(&writer, "real", 0.5F);
    gguf_write_array(&writer, "signed", GGUF_I16, 2);
    gguf_write_integer_element(&writer, GGUF_I16, -3);
    gguf_write_integer_element(&writer, GGUF_I16, 7);
    gguf_write_array(&writer, "huge", GGUF_U64, 1);
    gguf_write_integer_element(&writer, GGUF_U64, INT64_MIN);
    gguf_write_array(&writer, "words", GGUF_STRING, 2);
    gguf_write_text_element(&writer, (struct gguf_string){"", 0});
    gguf_write_text_element(&writer, (struct gguf_string){"two", 3});
    gguf_write_u32(&writer, "general.alignment", GGUF_ALIGNMENT);
    add_matrix(&writer, "matrix.z");
    add_matrix(&writer, "matrix.a");
    return finish(&writer);
}

static struct buffer shard(uint32_t index, uint32_t total_tensors, const char *tensor)
{
    struct gguf_writer writer = {0};
    gguf_write_u32(&writer, "split.no", index);
    gguf_write_u32(&writer, "split.count", 3);
    gguf_write_u32(&writer, "split.tensors.count", total_tensors);
    if (tensor)
        add_matrix(&writer, tensor);
    return finish(&writer);
}

static void save_set(void)
{
    save_and_free(FIRST, shard(0, 2, NULL));
    save_and_free(SECOND, shard(1, 2, "b"));
    save_and_free(THIRD, shard(2, 2, "a"));
}

static struct gguf *open_valid(const char *path)
{
    struct error err;
    struct gguf *gguf = gguf_open(path, &err);
    if (!gguf)
        fail_msg("%s", err.message);
    return gguf;
}

static void assert_refused(const char *path, const char *expected)
{
    struct error err;
    assert_null(gguf_open(path, &err));
    if (!strstr(err.message, expected))
        fail_msg("'%s' is not in: %s", expected, err.message);
}

static void test_values_and_tensors_are_read(void **state)
{
    (void)state;
    save_and_free(SINGLE, sample());
    struct gguf *gguf = open_valid(SINGLE);
    int64_t integer;
    double real;
    struct gguf_string text;
    assert_true(gguf_integer(gguf_find(gguf, "signed"), 0, &integer) && integer == -3);
    assert_true(gguf_real(gguf_find(gguf, "signed"), 1, &real) && real == 7);
    assert_true(gguf_real(gguf_find(gguf, "real"), 0, &real) && real == 0.5);
    assert_true(gguf_real(gguf_find(gguf, "huge"), 0, &real) && real == 0x1p63);
    assert_true(gguf_text(gguf_find(gguf, "words"), 1, &text) && gguf_string_equals(text, "two"));
    assert_false(gguf_integer(gguf_find(gguf, "signed"), 2, &integer));
    assert_false(gguf_integer(gguf_find(gguf, "huge"), 0, &integer));
    assert_false(gguf_integer(gguf_find(gguf, "real"), 0, &integer));
    assert_false(gguf_real(gguf_find(gguf, "text"), 0, &real));
    assert_false(gguf_text(gguf_find(gguf, "absent"), 0, &text));

    const struct gguf_tensor *tensor = gguf_find_tensor(gguf, "matrix.a");
    assert_ptr_equal(tensor, gguf_tensor_at(gguf, 1));
    assert_memory_equal(tensor->shape, ((int64_t[]){64, 16, 1, 1}), sizeof tensor->shape);
    assert_int_equal(tensor->bytes, 2 * 34 * 16);
    assert_int_equal(tensor->data[0], tensor->bytes % 256);
    assert_null(gguf_find_tensor(gguf, "matrix"));
    gguf_close(gguf);
}

static void test_version_2_and_a_wider_alignment_are_read(void **state)
{
    (void)state;
    enum { ALIGNMENT = 256 };
    struct gguf_writer writer = {0};
    gguf_write_u32(&writer, "general.alignment", ALIGNMENT);
    add_matrix(&writer, "a");
    writer.data_bytes += ALIGNMENT;
    struct buffer file = finish(&writer);
    file.data[VERSION_AT] = 2;
    save_and_free(SINGLE, file);
    struct gguf *gguf = open_valid(SINGLE);
    const struct gguf_tensor *tensor = gguf_tensor_at(gguf, 0);
    assert_int_equal(tensor->data - tensor->file->data, ALIGNMENT);
    gguf_close(gguf);
}

static void test_every_truncation_is_refused(void **state)
{
    (void)state;
    struct buffer file = sample();
    const size_t header = file.length - 2 * quant_row_bytes(QUANT_Q8_0, 64 * 16);
    for (size_t length = 0; length < file.length; length++) {
        save(SINGLE, file.data, length);
        if (length >= header)
            assert_refused(SINGLE, path_format(SINGLE ": truncated: %zu bytes are missing", file.length - length).text);
        else
            assert_refused(SINGLE, length < strlen(GGUF_MAGIC) ? "not a GGUF file" : "truncated");
    }
    buffer_free(&file);
}

static void test_impossible_fields_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *after; /* the field lies `offset` bytes after this text, or after the file's start */
        int offset, bytes;
        uint64_t value;
        const char *expected;
    } cases[] = {
        {"", VERSION_AT, 4, 1, "version 1 is not supported"},
        {"", VERSION_AT, 4, 3 << 24, "big-endian"},
        {"", TENSOR_COUNT_AT, 8, UINT64_MAX, "18446744073709551615 tensors"},
        {"", KEY_COUNT_AT, 8, 1ULL << 40, "1099511627776 keys"},
        {"text", 0, 4, 13, "key text has the unknown value type 13"},
        {"text", 4, 8, UINT64_MAX, "truncated"},
        {"real", -4, 4, 't' | 'e' << 8 | 'x' << 16 | 't' << 24, "key text appears twice"},
        {"real", -1, 1, '\n', "not a name"},
        {"signed", 4, 4, GGUF_ARRAY, "array of arrays"},
        {"signed", 8, 8, 1ULL << 63, "truncated"},
        {"words", 8, 8, 1ULL << 60, "strings"},
        {"general.alignment", 4, 4, 0, "general.alignment is 0"},
        {"general.alignment", 4, 4, 48, "general.alignment is 48"},
        {"matrix.a", -1, 1, 'z', "tensor matrix.z appears twice"},
        {"matrix.a", RANK_AT, 4, 5, "5 dimensions"},
        {"matrix.a", COLUMNS_AT, 8, 48, "rows of 48 values, but Q8_0 needs a multiple of 32"},
        {"matrix.a", ROWS_AT, 8, 0, "impossible shape"},
        {"matrix.a", ROWS_AT, 8, 1ULL << 58, "impossible shape"},
        {"matrix.a", TYPE_AT, 4, 35, "tensor matrix.a has the unsupported type 35 (TQ2_0)"},
        {"matrix.a", TYPE_AT, 4, 140, "only F32, F16, Q4_0"},
        {"matrix.a", OFFSET_AT, 8, 1, "impossible offset"},
        {"matrix.a", OFFSET_AT, 8, UINT64_MAX - 31, "impossible offset"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer file = sample();
        char *found = memmem(file.data, file.length, cases[i].after, strlen(cases[i].after));
        memcpy(found + strlen(cases[i].after) + cases[i].offset, &cases[i].value, (size_t)cases[i].bytes);
        save_and_free(SINGLE, file);
        assert_refused(SINGLE, cases[i].expected);
    }
}

static void test_a_changed_header_never_points_outside_the_file(void **state)
{
    (void)state;
    enum { TRIALS = 1000, HEADER_BYTES = 320 };
    unsigned seed = 1, opened = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct buffer file = sample();
        for (int change = 0; change <= trial % 3; change++)
            file.data[rand_r(&seed) % HEADER_BYTES] = (char)(trial % 2 ? rand_r(&seed) : 1 << rand_r(&seed) % 8);
        save_and_free(SINGLE, file);
        struct error err;
        struct gguf *gguf = gguf_open(SINGLE, &err);
        assert_true(gguf || err.code == ERROR_BAD_MODEL);
        for (size_t i = 0; gguf && i < gguf_tensor_count(gguf); i++) {
            const struct gguf_tensor *tensor = gguf_tensor_at(gguf, i);
            assert_in_range(tensor->bytes, 1, tensor->file->size);
            assert_in_range(tensor->data - tensor->file->data, 0, tensor->file->size - tensor->bytes);
        }
        opened += gguf != NULL;
        gguf_close(gguf);
    }
    assert_in_range(opened, 1, TRIALS - 1);
}

static void test_other_formats_are_recognised(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"\n<!doctype html>", "HTML page"},
        {"12345678{\"__metadata__\"", "safetensors"},
        {"", "empty"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save(SINGLE, cases[i][0], strlen(cases[i][0]));
        assert_refused(SINGLE, cases[i][1]);
    }
    assert_refused(folder.text, "is a folder");
    assert_refused("absent.gguf", "cannot open absent.gguf");
}

static void test_a_set_opens_from_any_member(void **state)
{
    (void)state;
    save_set();
    assert_int_equal(symlink(THIRD, SINGLE), 0);
    const char *const members[] = {FIRST, SECOND, THIRD, SINGLE};
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        struct gguf *gguf = open_valid(members[i]);
        assert_string_equal(path_last_part(gguf_path(gguf)), FIRST);
        assert_int_equal(gguf_tensor_count(gguf), 2);
        assert_string_equal(path_last_part(gguf_find_tensor(gguf, "a")->file->path), THIRD);
        gguf_close(gguf);
    }
}

static void test_a_broken_set_is_explained(void **state)
{
    (void)state;
    save_set();
    save_and_free(THIRD, shard(2, 5, "a"));
    assert_refused(FIRST, THIRD " is shard 3 of 3 of a model with 5 tensors");
    save_and_free(THIRD, shard(1, 2, "a"));
    assert_refused(FIRST, THIRD " is shard 2 of 3");
    save_and_free(THIRD, shard(2, 2, "b"));
    assert_refused(FIRST, "tensor b appears twice, in ");
    save_and_free(THIRD, shard(2, 2, NULL));
    assert_refused(FIRST, "hold 1 tensors, but split.tensors.count is 2");
    assert_int_equal(rename(THIRD, SINGLE), 0);
    assert_refused(SINGLE, "its name must end in -00003-of-00003.gguf");
    assert_refused(SECOND, "shard 3 of 3 is missing: " THIRD);
    unlink(FIRST);
    assert_refused(SECOND, "2 of 3 shards are missing, the first being " FIRST);
}

static void test_shards_joined_with_cat_are_refused(void **state)
{
    (void)state;
    const char *const first_tensors[] = {NULL, "c"};
    for (size_t i = 0; i < COUNT_OF(first_tensors); i++) {
        struct buffer joined = shard(0, 2, first_tensors[i]), second = shard(1, 2, "b");
        buffer_append(&joined, second.data, second.length);
        buffer_free(&second);
        save_and_free(SINGLE, joined);
        assert_refused(SINGLE, "joined with cat");
    }
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(test_values_and_tensors_are_read),
        IN_FOLDER(test_version_2_and_a_wider_alignment_are_read),
        IN_FOLDER(test_every_truncation_is_refused),
        IN_FOLDER(test_impossible_fields_are_named),
        IN_FOLDER(test_a_changed_header_never_points_outside_the_file),
        IN_FOLDER(test_other_formats_are_recognised),
        IN_FOLDER(test_a_set_opens_from_any_member),
        IN_FOLDER(test_a_broken_set_is_explained),
        IN_FOLDER(test_shards_joined_with_cat_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
