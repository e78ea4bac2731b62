#include "chat/calls/arguments.h"

#include <string.h>

#include "base/text.h"
#include "chat/calls/repair.h"
#include "chat/json_pointer.h"
#include "chat/json_types.h"

/* References may form a cycle, so a look-up visits only so many schemas. */
#define MOST_SCHEMAS 256
#define LONGEST_REFERENCE 1024

struct search {
    const json_t *root;
    int visited;
};

/* Any number passes for an integer, since it is for the tool to refuse a fraction. */
static unsigned type_of(const json_t *value)
{
    if (json_is_number(value))
        return TYPE_NUMBER;
    return value ? type_of_value(value) : 0;
}

static const json_t *follow_reference(const struct search *search, const json_t *schema)
{
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    char copy[LONGEST_REFERENCE + 1];
    if (!reference || strlen(reference) > LONGEST_REFERENCE)
        return NULL;
    return json_pointer_follow(search->root, memcpy(copy, reference, strlen(reference) + 1));
}

static unsigned find_types(struct search *search, const json_t *schema, const char *key, size_t length);

/* Where a value may take any of the branches, one that says nothing leaves its type open. */
static unsigned types_of_branches(struct search *search, const json_t *branches, bool takes_any, const char *key,
                                  size_t length)
{
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(branches); i++) {
        const unsigned branch = find_types(search, json_array_get(branches, i), key, length);
        if (!branch && takes_any && !key)
            return 0;
        types |= branch;
    }
    return types;
}

/* The types of the schema's own value, or with a key those of that property; 0 where it says nothing. */
static unsigned find_types(struct search *search, const json_t *schema, const char *key, size_t length)
{
    if (!schema || search->visited++ >= MOST_SCHEMAS)
        return 0;
    unsigned types = find_types(search, follow_reference(search, schema), key, length);
    types |= types_of_branches(search, json_object_get(schema, "anyOf"), true, key, length);
    types |= types_of_branches(search, json_object_get(schema, "oneOf"), true, key, length);
    types |= types_of_branches(search, json_object_get(schema, "allOf"), false, key, length);
    if (key) {
        const json_t *property = json_object_getn(json_object_get(schema, "properties"), key, length);
        return types |
               find_types(search, property ? property : json_object_get(schema, "additionalProperties"), NULL, 0);
    }
    const json_t *names = json_object_get(schema, "type"), *values = json_object_get(schema, "enum");
    for (size_t i = 0; i < json_array_size(names); i++)
        types |= types_named(json_array_get(names, i));
    for (size_t i = 0; i < json_array_size(values); i++)
        types |= type_of(json_array_get(values, i));
    types |= json_is_true(json_object_get(schema, "nullable")) ? TYPE_NULL : 0;
    return types | types_named(names) | type_of(json_object_get(schema, "const"));
}

/* Quotes within a string are escaped, so only a key can look like one. */
static bool has_key(const struct buffer *json, const char *key, size_t length)
{
    const char *end = json->data + json->length;
    for (const char *at = json->data; at && (at = text_find_bytes(at, (size_t)(end - at), key, length)) && at < end;
         at++)
        if (at > json->data && at[-1] == '"' && strncmp(at + length, "\":", 2) == 0)
            return true;
    return false;
}

bool arguments_expected(const struct call *call, const char *key, size_t length)
{
    const json_t *properties = json_object_get(json_object_get(call->tool, "parameters"), "properties");
    return json_object_getn(properties, key, length) && !has_key(&call->arguments, key, length);
}

static void write_string(struct call *call, const char *text, size_t length)
{
    buffer_append_text(&call->arguments, "\"");
    repair_escape(&call->arguments, text, length);
    buffer_append_text(&call->arguments, "\"");
}

void arguments_begin(struct call *call, const char *key, size_t length)
{
    buffer_append_text(&call->arguments, call->arguments.length ? ", " : "{");
    write_string(call, key, length);
    buffer_append_text(&call->arguments, ": ");
    struct search search = {.root = json_object_get(call->tool, "parameters")};
    call->value_types = find_types(&search, search.root, key, length);
}

bool arguments_expect_string(const struct call *call)
{
    return call->value_types == TYPE_STRING;
}

bool arguments_may_be_string(const struct call *call)
{
    return !call->value_types || (call->value_types & TYPE_STRING);
}

static void write_repaired(struct call *call, struct buffer *json, bool wanted)
{
    if (wanted)
        buffer_append(&call->arguments, json->data, json->length);
    call->arguments.failed |= json->failed;
    buffer_free(json);
}

void arguments_write_bare(struct call *call, const char *text, size_t length)
{
    struct buffer json = {0};
    json_t *value = repair_parse(text, length, &json);
    /* A string is written bare, so any quotes around one are part of it. */
    const unsigned type = type_of(value) & ~(unsigned)TYPE_STRING;
    const bool typed = type & (call->value_types & TYPE_STRING ? call->value_types : ~0U);
    write_repaired(call, &json, typed);
    if (!typed)
        write_string(call, text, length);
    json_decref(value);
}

void arguments_write_json(struct call *call, const char *text, size_t length)
{
    struct buffer json = {0};
    json_t *value = repair_parse(text, length, &json);
    const bool fits = value && (!call->value_types || (call->value_types & type_of(value)) || json_is_null(value));
    write_repaired(call, &json, fits);
    if (!fits && json_is_string(value))
        arguments_write_bare(call, json_string_value(value), json_string_length(value));
    else if (!fits)
        arguments_write_bare(call, text, length);
    json_decref(value);
}

void arguments_close(struct call *call)
{
    if (!call->arguments_closed)
        buffer_append_text(&call->arguments, call->arguments.length ? "}" : "{}");
    call->arguments_closed = true;
}
