/* Nearly any change of a byte breaks JSON, and then tests only Jansson. So where a line of the input is a JSON object,
 * most mutations change that object's tree, with words from the dictionary and parts of earlier inputs. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "support.h"

#define DICTIONARY_OPTION "-dict="
#define MOST_PARTS 256

/* libFuzzer's interface. Without libFuzzer nothing here is called. */
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
int LLVMFuzzerInitialize(const int *argc, char ***argv);

static json_t *words;

/* Each is an object of one member. */
static json_t *parts[MOST_PARTS];

static unsigned state;

static size_t draw(size_t count)
{
    return count ? (size_t)rand_r(&state) % count : 0;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    words = json_pack("[s]", "a");
    for (int i = 1; i < *argc; i++) {
        struct buffer file = {0};
        if (strncmp((*argv)[i], DICTIONARY_OPTION, strlen(DICTIONARY_OPTION)) == 0)
            CHECK(file_read_all((*argv)[i] + strlen(DICTIONARY_OPTION), &file, &(struct error){0}));
        for (struct gguf_string rest = text_in(&file); rest.length;) {
            const struct gguf_string line = take_until(&rest, "\n");
            json_array_append_new(words, json_loadb(line.data, line.length, JSON_DECODE_ANY, NULL));
        }
        buffer_free(&file);
    }
    return 0;
}

static const char *draw_word(void)
{
    return json_string_value(json_array_get(words, draw(json_array_size(words))));
}

static json_t *mutate_string(const json_t *string)
{
    char text[256];
    const size_t length = MIN(json_string_length(string), sizeof text / 2);
    memcpy(text, json_string_value(string), length);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, length, length + 16));
}

/* Something to stand in the place of `old`. It may be NULL. */
static json_t *draw_value(const json_t *old)
{
    static const char *const constants[] = {"null", "true", "false", "[]", "{}", "\"\"", "\"a\\u0000é\\n\"", "0.5"};
    if (json_is_string(old) && draw(2))
        return mutate_string(old);
    switch (json_is_number(old) && draw(2) ? draw(3) : draw(9)) {
    case 0:
        return json_integer((json_int_t)draw(10) - 1);
    case 1:
        return json_integer((((json_int_t)1 << draw(63)) + (json_int_t)draw(3) - 1) * (draw(4) ? 1 : -1));
    case 2:
        return json_real(((double)draw(200) - 50) * pow(10, (double)draw(50) - 25));
    case 3:
        return json_string(draw_word());
    case 4:
        return json_pack("[o*]", json_deep_copy(old));
    case 5:
        return json_deep_copy(parts[draw(MOST_PARTS)]);
    case 6:
        return json_deep_copy(json_object_iter_value(json_object_iter(parts[draw(MOST_PARTS)])));
    default:
        return json_loads(constants[draw(COUNT_OF(constants))], JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
}

static void mutate_tree(json_t *container);

static bool descend(json_t *child)
{
    const bool descends = (json_is_array(child) || json_is_object(child)) && draw(5);
    if (descends)
        mutate_tree(child);
    return descends;
}

static void mutate_array(json_t *array)
{
    const size_t index = draw(json_array_size(array));
    json_t *item = json_array_get(array, index);
    if (descend(item))
        return;
    if (draw(4) == 0)
        json_array_remove(array, index);
    else if (item && draw(2))
        json_array_set_new(array, index, draw_value(item));
    else
        json_array_insert_new(array, draw(json_array_size(array) + 1),
                              draw(2) ? json_deep_copy(item) : draw_value(item));
}

static void mutate_tree(json_t *container)
{
    if (json_is_array(container)) {
        mutate_array(container);
        return;
    }
    void *member = json_object_iter(container);
    for (size_t skipped = draw(json_object_size(container)); skipped; skipped--)
        member = json_object_iter_next(container, member);
    json_t *value = json_object_iter_value(member), **part = &parts[draw(MOST_PARTS)];
    if (descend(value))
        return;
    if (!value || draw(4) == 0) {
        json_object_update_new(container, json_deep_copy(*part));
        return;
    }
    json_decref(*part);
    *part = json_pack("{s:o}", json_object_iter_key(member), json_deep_copy(value));
    if (draw(4) == 0)
        json_object_del(container, json_object_iter_key(member));
    else if (draw(3) == 0)
        json_object_set_new(container, draw_word(), draw_value(value));
    else
        json_object_iter_set_new(container, member, draw_value(value));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    state = seed;
    struct gguf_string chosen = {0};
    size_t candidates = 0, length = 0;
    for (struct gguf_string rest = {(const char *)data, size}; rest.length;) {
        const struct gguf_string line = take_until(&rest, "\n");
        if (line.length && line.data[0] == '{' && draw(++candidates) == 0)
            chosen = line;
    }
    json_t *tree = candidates && draw(4) ? json_loadb(chosen.data, chosen.length, JSON_ALLOW_NUL, NULL) : NULL;
    if (tree) {
        mutate_tree(tree);
        length = json_dumpb(tree, NULL, 0, JSON_COMPACT);
    }
    if (length && size - chosen.length + length <= capacity) {
        const size_t start = (size_t)(chosen.data - (const char *)data);
        memmove(data + start + length, data + start + chosen.length, size - start - chosen.length);
        json_dumpb(tree, (char *)data + start, length, JSON_COMPACT);
        size = size - chosen.length + length;
    } else {
        size = LLVMFuzzerMutate(data, size, capacity);
    }
    json_decref(tree);
    return size;
}
