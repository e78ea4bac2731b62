/* The keywords that constrain a value, the form that each must have, and how a problem with one is reported. JSON
 * Schema ignores all other names. */
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* Looking one up, in the region's steps. */
#define STEPS_PER_KEYWORD 3

const char *const dependency_keywords[3] = {"dependencies", "dependentRequired", "dependentSchemas"};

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

static bool is_never(const json_t *value)
{
    return !value;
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

/* Draft 3 marks a property itself as required. */
static bool is_requirement(const json_t *value)
{
    return is_names(value) || json_is_boolean(value);
}

static bool is_type(const json_t *value)
{
    return types_named(value) || (json_is_string(value) && strcmp(json_string_value(value), "any") == 0);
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

static bool is_map_of(const json_t *value, test_fn *test)
{
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
        if (!test(json_object_iter_value(at)))
            return false;
    return json_is_object(value);
}

static bool is_object(const json_t *value)
{
    return json_is_object(value);
}

static bool is_dependency(const json_t *value)
{
    return is_schema(value) || is_names(value) || is_name(value);
}

static bool is_dependencies(const json_t *value)
{
    return is_map_of(value, is_dependency);
}

static const struct row {
    const char *name;
    unsigned types; /* that it says something about */
    test_fn *test;
    const char *wanted; /* NULL for a word of draft 3, which other schemas use for their own notes */
} rows[] = {
    {"type", TYPE_ANY, is_types, "a type's name or a list of them"},
    {"properties", TYPE_OBJECT, is_object, "an object"},
    {"required", TYPE_OBJECT, is_requirement, "a list of names"},
    {"$ref", TYPE_ANY, is_name, "a string"},
    {"enum", TYPE_ANY, is_list, "a list"},
    {"const", TYPE_ANY, is_anything, "a value"},
    {"additionalProperties", TYPE_OBJECT, is_schema, "a schema"},
    {"items", TYPE_ARRAY, is_items, "a schema"},
    {"nullable", TYPE_NULL, is_boolean, "true or false"},
    {"allOf", TYPE_ANY, is_schemas, "a list of schemas"},
    {"anyOf", TYPE_ANY, is_schemas, "a list of schemas"},
    {"oneOf", TYPE_ANY, is_schemas, "a list of schemas"},
    {"not", TYPE_ANY, is_schema, "a schema"},
    {"if", TYPE_ANY, is_schema, "a schema"},
    {"then", TYPE_ANY, is_schema, "a schema"},
    {"else", TYPE_ANY, is_schema, "a schema"},
    {"$dynamicRef", TYPE_ANY, is_never, "a plain $ref"},
    {"$recursiveRef", TYPE_ANY, is_never, "a plain $ref"},
    {"minimum", TYPE_NUMBER, is_number, "a number"},
    {"maximum", TYPE_NUMBER, is_number, "a number"},
    {"exclusiveMinimum", TYPE_NUMBER, is_bound, "a number"},
    {"exclusiveMaximum", TYPE_NUMBER, is_bound, "a number"},
    {"multipleOf", TYPE_NUMBER, number_is_factor, "a positive number up to 10^15 with at most 18 decimals"},
    {"minLength", TYPE_STRING, is_count, "a count"},
    {"maxLength", TYPE_STRING, is_count, "a count"},
    {"pattern", TYPE_STRING, is_name, "a string"},
    {"format", TYPE_STRING, is_name, "a string"},
    {"prefixItems", TYPE_ARRAY, is_schemas, "a list of schemas"},
    {"additionalItems", TYPE_ARRAY, is_schema, "a schema"},
    {"unevaluatedItems", TYPE_ARRAY, is_schema, "a schema"},
    {"minItems", TYPE_ARRAY, is_count, "a count"},
    {"maxItems", TYPE_ARRAY, is_count, "a count"},
    {"uniqueItems", TYPE_ARRAY, is_boolean, "true or false"},
    {"contains", TYPE_ARRAY, is_schema, "a schema"},
    {"minContains", TYPE_ARRAY, is_count, "a count"},
    {"maxContains", TYPE_ARRAY, is_count, "a count"},
    {"patternProperties", TYPE_OBJECT, is_object, "an object"},
    {"unevaluatedProperties", TYPE_OBJECT, is_schema, "a schema"},
    {"propertyNames", TYPE_OBJECT, is_schema, "a schema"},
    {"minProperties", TYPE_OBJECT, is_count, "a count"},
    {"maxProperties", TYPE_OBJECT, is_count, "a count"},
    {"dependencies", TYPE_OBJECT, is_dependencies, "an object of schemas or lists of names"},
    {"dependentRequired", TYPE_OBJECT, is_dependencies, "an object of lists of names"},
    {"dependentSchemas", TYPE_OBJECT, is_dependencies, "an object of schemas"},
    {"extends", TYPE_ANY, is_items, NULL},
    {"disallow", TYPE_ANY, is_types, NULL},
    {"divisibleBy", TYPE_NUMBER, number_is_factor, NULL},
};

static const struct row *find_row(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
    return NULL;
}

static size_t cost_of_test(const struct row *row, const json_t *value)
{
    size_t steps = 2 * STEPS_PER_KEYWORD + json_string_length(value) / 8;
    if (row->test == is_dependencies)
        for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
            steps += 2 + json_array_size(json_object_iter_value(at));
    return steps + (row->test == number_is_factor ? STEPS_PER_NUMBER
                    : row->test == is_list        ? 0
                                                  : json_array_size(value));
}

const json_t *keyword(struct compiler *c, const json_t *schema, const char *name)
{
    const json_t *value = json_object_get(schema, name);
    const struct row *row = value ? find_row(name) : NULL;
    if (!region_spend(c->region, STEPS_PER_KEYWORD + (row ? cost_of_test(row, value) : 0)) || !row)
        return NULL;
    return (row->wanted || c->draft <= 3) && row->test(value) ? value : NULL;
}

static unsigned types_listed(const json_t *names)
{
    unsigned types = !json_is_string(names) ? 0 : types_named(names) ? types_named(names) : TYPE_ANY;
    for (size_t i = 0; i < json_array_size(names); i++)
        types |= types_listed(json_array_get(names, i));
    return types;
}

unsigned types_of_schema(struct compiler *c, const json_t *schema)
{
    const json_t *names = keyword(c, schema, "type");
    const unsigned types = names ? types_listed(names) : TYPE_ANY;
    /* OpenAPI's keyword, which means nothing in a schema that names its draft. */
    const bool nullable = !c->draft && json_is_true(keyword(c, schema, "nullable"));
    return (types | (nullable ? TYPE_NULL : 0)) & ~types_listed(keyword(c, schema, "disallow"));
}

const json_t *keyword_factor(struct compiler *c, const json_t *schema)
{
    const json_t *factor = keyword(c, schema, "multipleOf");
    return factor ? factor : keyword(c, schema, "divisibleBy");
}

const json_t *keyword_parts(struct compiler *c, const json_t *schema)
{
    const json_t *parts = keyword(c, schema, "allOf");
    return parts ? parts : keyword(c, schema, "extends");
}

size_t list_size(const json_t *list)
{
    return json_is_array(list) ? json_array_size(list) : list != NULL;
}

const json_t *list_item(const json_t *list, size_t index)
{
    return json_is_array(list) ? json_array_get(list, index) : list;
}

const json_t *keyword_required(struct compiler *c, const json_t *schema)
{
    const json_t *known = compiler_recall(c->required, schema), *listed = keyword(c, schema, "required");
    json_t *properties = (json_t *)keyword(c, schema, "properties");
    if (known || !properties)
        return known || !json_is_array(listed) ? known : listed;
    json_t *names = json_is_array(listed) ? json_copy((json_t *)listed) : json_array();
    const char *name;
    const json_t *property;
    json_object_foreach(properties, name, property)
    {
        if (json_is_true(json_object_get(property, "required")) && json_array_append_new(names, json_string(name)))
            region_fail_for_memory(c->region);
    }
    return compiler_remember(c, c->required, schema, names);
}

uint32_t keyword_count(struct compiler *c, const json_t *schema, const char *name, uint32_t absent)
{
    const json_t *value = keyword(c, schema, name);
    return value ? (uint32_t)fmin(json_number_value(value), UNLIMITED) : absent;
}

/* Some generators write an unset field as null. */
static bool check_keyword(struct compiler *c, const json_t *schema, const struct row *row, const json_t *value)
{
    if (json_is_null(value) || !row->wanted || row->test(value))
        return true;
    keyword_report(c, schema, row->name, "is supported only as %s", row->wanted);
    return false;
}

bool keywords_check(struct compiler *c, const json_t *schema, unsigned types)
{
    bool understood = true;
    const char *name;
    const json_t *value;
    json_object_foreach((json_t *)schema, name, value)
    {
        const struct row *row = find_row(name);
        region_spend(c->region, 10 * STEPS_PER_KEYWORD + (row ? cost_of_test(row, value) : 0));
        if (row && row->types & types)
            understood &= check_keyword(c, schema, row, value);
    }
    return understood && (!keyword(c, schema, "$ref") || reference_follow(c, schema));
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
    if (c->region->failed || !is_news(c, schema, name))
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
        region_fail_for_memory(c->region);
    else if (c->lenient_name)
        log_warning("tool '%.100s': the keyword '%.100s' at %.*s %s, and is not enforced", c->lenient_name, name,
                    length, path.data, problem);
    else
        region_fail(c->region, "the schema keyword '%.100s' at %.*s %s; remove or change it", name, length, path.data,
                    problem);
    buffer_free(&path);
}
