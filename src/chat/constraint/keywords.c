/* The keywords that are known, the form that each must have, and how the others are reported. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/numbers.h"
#include "chat/constraint/compiler.h"
#include "chat/json_pointer.h"

/* Looking one up, in the arena's steps. */
#define STEPS_PER_KEYWORD 5

unsigned types_of_schema(struct compiler *c, const json_t *schema)
{
    const json_t *names = keyword(c, schema, "type");
    if (!names)
        return TYPE_ANY;
    unsigned types = types_named(names) | (json_is_true(keyword(c, schema, "nullable")) ? TYPE_NULL : 0);
    for (size_t i = 0; i < json_array_size(names); i++)
        types |= types_named(json_array_get(names, i));
    return types;
}

typedef bool test_fn(const json_t *value);

static bool is_list_of(const json_t *value, test_fn *test)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!test(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
}

static bool is_false(const json_t *value)
{
    return json_is_false(value);
}

static bool is_anything(const json_t *value)
{
    return value != NULL;
}

static bool is_list(const json_t *value)
{
    return json_is_array(value);
}

static bool is_name(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

static bool is_names(const json_t *value)
{
    return is_list_of(value, is_name);
}

static bool is_type(const json_t *value)
{
    return types_named(value) != 0;
}

static bool is_types(const json_t *value)
{
    return is_type(value) || is_list_of(value, is_type);
}

static bool is_number(const json_t *value)
{
    return json_is_number(value);
}

static bool is_bound(const json_t *value)
{
    return json_is_number(value) || json_is_boolean(value);
}

static bool is_count(const json_t *value)
{
    return type_of_value(value) == TYPE_INTEGER && json_number_value(value) >= 0;
}

static bool is_factor(const json_t *value)
{
    return is_count(value) && json_number_value(value) >= 1 && json_number_value(value) <= 1e15;
}

static bool is_schema(const json_t *value)
{
    return json_is_object(value) || json_is_boolean(value);
}

static bool is_schemas(const json_t *value)
{
    return is_list_of(value, is_schema);
}

static bool is_items(const json_t *value)
{
    return is_schema(value) || is_schemas(value);
}

static bool is_object(const json_t *value)
{
    return json_is_object(value);
}

static bool is_empty_schema(const json_t *value)
{
    return json_is_true(value) || (json_is_object(value) && json_object_size(value) == 0);
}

static const struct row {
    const char *name;
    test_fn *test;
    const char *wanted;
} rows[] = {
    {"type", is_types, "a type's name or a list of them"},
    {"nullable", is_boolean, "true or false"},
    {"enum", is_list, "a list"},
    {"const", is_anything, "a value"},
    {"$ref", is_name, "a string"},
    {"allOf", is_schemas, "a list of schemas"},
    {"anyOf", is_schemas, "a list of schemas"},
    {"oneOf", is_schemas, "a list of schemas"},
    {"not", is_empty_schema, "{}"},
    {"minimum", is_number, "a number"},
    {"maximum", is_number, "a number"},
    {"exclusiveMinimum", is_bound, "a number"},
    {"exclusiveMaximum", is_bound, "a number"},
    {"multipleOf", is_factor, "a whole number from 1 to 10^15"},
    {"minLength", is_count, "a count"},
    {"maxLength", is_count, "a count"},
    {"pattern", is_name, "a string"},
    {"format", is_name, "a string"},
    {"items", is_items, "a schema"},
    {"prefixItems", is_schemas, "a list of schemas"},
    {"additionalItems", is_schema, "a schema"},
    {"minItems", is_count, "a count"},
    {"maxItems", is_count, "a count"},
    {"uniqueItems", is_false, "false"},
    {"properties", is_object, "an object"},
    {"required", is_names, "a list of names"},
    {"additionalProperties", is_schema, "a schema"},
    {"propertyNames", is_schema, "a schema"},
};

/* They say nothing about which values are valid. */
static const char *const annotations[] = {
    "$anchor",          "$comment", "$defs",        "$id",        "$schema",     "contentEncoding",
    "contentMediaType", "default",  "definitions",  "deprecated", "description", "discriminator",
    "example",          "examples", "externalDocs", "readOnly",   "title",       "writeOnly",
};

static const struct row *find_row(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    return NULL;
}

static bool is_annotation(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        if (strcmp(annotations[i], name) == 0)
            return true;
    return strncmp(name, "x-", 2) == 0;
}

const json_t *keyword(struct compiler *c, const json_t *schema, const char *name)
{
    const json_t *value = json_object_get(schema, name);
    test_fn *test = value ? find_row(name)->test : NULL;
    const size_t size = test == is_list ? 0 : json_array_size(value) + json_string_length(value);
    return arena_spend(c->arena, STEPS_PER_KEYWORD + size) && test && test(value) ? value : NULL;
}

uint32_t keyword_count(struct compiler *c, const json_t *schema, const char *name, uint32_t absent)
{
    const json_t *value = keyword(c, schema, name);
    return value ? (uint32_t)fmin(json_number_value(value), UNLIMITED) : absent;
}

void keywords_check(struct compiler *c, const json_t *schema)
{
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)schema, name, value)
    {
        if (!arena_spend(c->arena, 20 * STEPS_PER_KEYWORD + json_array_size(value) + json_string_length(value) / 16))
            return;
        const struct row *row = find_row(name);
        if (row && !row->test(value))
            keyword_report(c, schema, name, "is supported only as %s", row->wanted);
        else if (!row && !is_annotation(name))
            keyword_report(c, schema, name, "is not supported");
    }
}

/* Appends the way from `from` down to `wanted`, if there is one. Nesting is bounded by the JSON parser. */
static bool find_path(const json_t *from, const json_t *wanted, struct buffer *path)
{
    const size_t length = path->length;
    const char *name;
    const json_t *child;
    json_object_foreach((json_t *)from, name, child)
    {
        buffer_printf(path, "/%s", name);
        if (find_path(child, wanted, path))
            return true;
        path->length = length;
    }
    for (size_t i = 0; i < json_array_size(from); i++) {
        buffer_printf(path, "/%zu", i);
        if (find_path(json_array_get(from, i), wanted, path))
            return true;
        path->length = length;
    }
    return from == wanted;
}

static bool is_news(struct compiler *c, const json_t *schema, const char *name)
{
    for (size_t i = 0; i < c->warnings; i++)
        if (c->warned[i].schema == schema && strcmp(c->warned[i].keyword, name) == 0)
            return false;
    if (c->warnings == MAX_WARNINGS)
        return false;
    c->warned[c->warnings].schema = schema;
    c->warned[c->warnings++].keyword = name;
    return true;
}

void keyword_report(struct compiler *c, const json_t *schema, const char *name, const char *format, ...)
{
    if (c->arena->failed || !is_news(c, schema, name))
        return;
    char problem[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    struct buffer path = {0};
    buffer_append_text(&path, "#");
    find_path(c->root, schema, &path);
    const int length = (int)MIN(path.length, 400);
    if (path.failed)
        arena_fail_for_memory(c->arena);
    else if (c->lenient_name)
        log_warning("tool '%.100s': the keyword '%.100s' at %.*s %s, and is not enforced", c->lenient_name, name,
                    length, path.data, problem);
    else
        arena_fail(c->arena, "the schema keyword '%.100s' at %.*s %s; remove or change it", name, length, path.data,
                   problem);
    buffer_free(&path);
}

const json_t *keyword_follow_reference(struct compiler *c, const json_t *schema)
{
    const json_t *reference = keyword(c, schema, "$ref");
    char *copy = reference ? arena_copy(c->arena, json_string_value(reference), json_string_length(reference)) : NULL;
    if (!copy)
        return NULL;
    const json_t *target = json_pointer_follow(c->root, copy);
    if (is_schema(target))
        return target;
    keyword_report(c, schema, "$ref", "points to '%.100s', which is no schema in this document",
                   json_string_value(reference));
    return NULL;
}
