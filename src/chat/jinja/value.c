#include "chat/jinja/value.h"

struct value jinja_container(struct run *run, enum value_kind kind)
{
    return (struct value){kind, .items = jinja_allocate(run, 1, sizeof(struct items))};
}

struct value jinja_list(struct run *run, struct list values)
{
    const struct value list = jinja_container(run, VALUE_LIST);
    /* Another value may have the same elements, and with them the room to grow. */
    list.items->values = (struct list){values.at, values.count, values.count};
    return list;
}

void jinja_push(struct run *run, struct list *list, struct value value)
{
    if (!list->at || list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 2;
        struct value *larger = jinja_allocate(run, list->capacity, sizeof *larger);
        if (list->at)
            memcpy(larger, list->at, list->count * sizeof *larger);
        list->at = larger;
    }
    list->at[list->count++] = value;
}

struct value *jinja_lookup(struct run *run, const struct items *items, struct value key)
{
    for (size_t i = 0; i < items->keys.count; i++)
        if (jinja_equal(run, items->keys.at[i], key))
            return &items->values.at[i];
    return NULL;
}

void jinja_store(struct run *run, struct items *items, struct value key, struct value value)
{
    struct value *present = jinja_lookup(run, items, key);
    if (present) {
        *present = value;
        return;
    }
    jinja_push(run, &items->keys, key);
    jinja_push(run, &items->values, value);
}

void jinja_mismatch(struct run *run, const char *wanted, struct value value)
{
    static const char *const kinds[] = {
        [VALUE_NONE] = "none",     [VALUE_BOOL] = "a boolean",      [VALUE_INTEGER] = "an integer",
        [VALUE_REAL] = "a float",  [VALUE_STRING] = "a string",     [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple", [VALUE_DICT] = "a dict",         [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",   [VALUE_FUNCTION] = "a function",
    };
    if (value.kind == VALUE_UNDEFINED)
        jinja_fail(run, "expected %s, but '%.*s' is undefined", wanted, TEXT_ARGUMENTS(value.text));
    jinja_fail(run, "expected %s, but found %s", wanted, kinds[value.kind]);
}

int64_t jinja_as_integer(struct run *run, struct value value)
{
    if (!is_whole(value))
        jinja_mismatch(run, "an integer", value);
    return value.integer;
}

double jinja_as_real(struct run *run, struct value value)
{
    if (!is_number(value))
        jinja_mismatch(run, "a number", value);
    return is_whole(value) ? (double)value.integer : value.real;
}

struct text jinja_as_text(struct run *run, struct value value)
{
    if (value.kind != VALUE_STRING)
        jinja_mismatch(run, "a string", value);
    return value.text;
}

struct list jinja_elements(struct run *run, struct value value)
{
    if (is_list(value))
        return value.items->values;
    if (value.kind == VALUE_DICT)
        return value.items->keys;
    struct list characters = {0};
    if (value.kind == VALUE_UNDEFINED)
        return characters;
    if (value.kind != VALUE_STRING)
        jinja_mismatch(run, "a list, dict or string", value);
    for (size_t start = 0, end = 0; start < value.text.length; start = end) {
        jinja_next_character(value.text, &end);
        jinja_push(run, &characters, string_value(text_slice(value.text, start, end)));
    }
    jinja_spend(run, value.text.length);
    return characters;
}

struct list jinja_pairs(struct run *run, struct value dict)
{
    if (dict.kind != VALUE_DICT)
        jinja_mismatch(run, "a dict", dict);
    struct list pairs = {0};
    for (size_t i = 0; i < dict.items->keys.count; i++) {
        const struct value pair = jinja_container(run, VALUE_TUPLE);
        jinja_push(run, &pair.items->values, dict.items->keys.at[i]);
        jinja_push(run, &pair.items->values, dict.items->values.at[i]);
        jinja_push(run, &pairs, pair);
    }
    return pairs;
}

bool jinja_truth(struct value value)
{
    if (is_whole(value))
        return value.integer != 0;
    if (value.kind == VALUE_REAL)
        return value.real != 0;
    if (value.kind == VALUE_STRING)
        return value.text.length > 0;
    if (is_list(value) || value.kind == VALUE_DICT)
        return value.items->values.count > 0;
    return value.kind != VALUE_UNDEFINED && value.kind != VALUE_NONE;
}

static bool items_equal(struct run *run, const struct items *a, const struct items *b)
{
    bool equal = a->values.count == b->values.count;
    jinja_enter(run);
    for (size_t i = 0; equal && i < a->values.count; i++) {
        const struct value *other = a->keys.count ? jinja_lookup(run, b, a->keys.at[i]) : &b->values.at[i];
        equal = other && jinja_equal(run, a->values.at[i], *other);
    }
    jinja_leave(run);
    return equal;
}

bool jinja_equal(struct run *run, struct value a, struct value b)
{
    jinja_spend(run, 1);
    if (is_whole(a) && is_whole(b))
        return a.integer == b.integer;
    if (is_number(a) && is_number(b))
        return jinja_as_real(run, a) == jinja_as_real(run, b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_STRING:
        return a.text.length == b.text.length && jinja_compare_text(run, a.text, b.text) == 0;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_DICT:
        return items_equal(run, a.items, b.items);
    case VALUE_NAMESPACE:
        return a.items == b.items;
    case VALUE_LOOP:
        return a.loop == b.loop;
    case VALUE_FUNCTION:
        return a.function == b.function;
    default:
        return true;
    }
}

bool jinja_less(struct run *run, struct value a, struct value b)
{
    jinja_spend(run, 1);
    if (a.kind == VALUE_STRING)
        return jinja_compare_text(run, a.text, jinja_as_text(run, b)) < 0;
    if (is_whole(a) && is_whole(b))
        return a.integer < b.integer;
    return jinja_as_real(run, a) < jinja_as_real(run, b);
}

struct list jinja_sort(struct run *run, struct list values, struct list keys, bool descending)
{
    /* Templates sort a tool's few parameters, so insertion is enough. */
    size_t *order = jinja_allocate(run, keys.count, sizeof *order);
    for (size_t i = 0; i < keys.count; i++) {
        size_t place = i;
        for (; place > 0; place--) {
            const struct value key = keys.at[i], before = keys.at[order[place - 1]];
            if (!(descending ? jinja_less(run, before, key) : jinja_less(run, key, before)))
                break;
            order[place] = order[place - 1];
        }
        order[place] = i;
    }
    struct list sorted = {0};
    for (size_t i = 0; i < values.count; i++)
        jinja_push(run, &sorted, values.at[order[i]]);
    return sorted;
}
