#include "validator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MOST_VISITS 500

struct validation {
    const json_t *root;
    int visits;
    bool unsure;
};

static bool is_valid(struct validation *v, const json_t *schema, const json_t *value);

/* Holds every 64-bit integer exactly. */
static long double number_of(const json_t *value)
{
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

static bool equal(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? number_of(a) == number_of(b) : json_equal(a, b);
}

static bool has_type(const json_t *value, const json_t *type)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object", [JSON_ARRAY] = "array",  [JSON_STRING] = "string", [JSON_INTEGER] = "number",
        [JSON_REAL] = "number",   [JSON_TRUE] = "boolean", [JSON_FALSE] = "boolean", [JSON_NULL] = "null"};
    for (size_t i = 0; i < json_array_size(type); i++)
        if (has_type(value, json_array_get(type, i)))
            return true;
    const char *name = json_is_string(type) ? json_string_value(type) : "";
    return strcmp(name, names[json_typeof(value)]) == 0 ||
           (strcmp(name, "integer") == 0 && json_is_number(value) && number_of(value) == floorl(number_of(value)));
}

static bool within(const json_t *schema, const char *least, const char *most, long double amount)
{
    const json_t *low = json_object_get(schema, least), *high = json_object_get(schema, most);
    return (!low || amount >= number_of(low)) && (!high || amount <= number_of(high));
}

static bool clears(const json_t *schema, const char *name, const char *inclusive_name, int sign, long double number)
{
    const json_t *bound = json_object_get(schema, name);
    if (json_is_true(bound))
        bound = json_object_get(schema, inclusive_name);
    return !json_is_number(bound) || sign * number > sign * number_of(bound);
}

static bool is_valid_number(const json_t *schema, long double number)
{
    const json_t *factor = json_object_get(schema, "multipleOf");
    return within(schema, "minimum", "maximum", number) && clears(schema, "exclusiveMinimum", "minimum", 1, number) &&
           clears(schema, "exclusiveMaximum", "maximum", -1, number) &&
           (!factor || fmodl(number, number_of(factor)) == 0);
}

static bool matches(struct validation *v, const char *pattern, const char *text, size_t length, bool is_ascii)
{
    v->unsure |= strstr(pattern, "\\v") || strstr(pattern, "\\0") || (!is_ascii && strcasestr(pattern, "\\s"));
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_UTF | PCRE2_ALT_BSUX | PCRE2_DOLLAR_ENDONLY | PCRE2_ALLOW_EMPTY_CLASS,
                                     &(int){0}, &(PCRE2_SIZE){0}, NULL);
    v->unsure |= strstr(pattern, "[:") != NULL;
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(limits, 10000);
    const int result = pcre2_match(code, (PCRE2_SPTR)text, length, 0, 0, match, limits);
    v->unsure |= result < 0 && result != PCRE2_ERROR_NOMATCH;
    /* PCRE2's dot also takes these line ends. */
    v->unsure |= strchr(pattern, '.') && (strchr(text, '\r') || strstr(text, "\u2028") || strstr(text, "\u2029"));
    pcre2_match_context_free(limits);
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return result >= 0;
}

static bool is_valid_string(struct validation *v, const json_t *schema, const char *text, size_t length)
{
    size_t characters = 0;
    for (size_t i = 0; i < length; i++)
        characters += ((unsigned char)text[i] & 0xC0) != 0x80;
    const char *pattern = json_string_value(json_object_get(schema, "pattern"));
    return within(schema, "minLength", "maxLength", characters) &&
           (!pattern || matches(v, pattern, text, length, characters == length));
}

static bool is_valid_array(struct validation *v, const json_t *schema, const json_t *array)
{
    const json_t *leading = json_object_get(schema, "prefixItems"), *rest = json_object_get(schema, "items");
    if (json_is_array(rest)) {
        leading = rest;
        rest = json_object_get(schema, "additionalItems");
    }
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!is_valid(v, i < json_array_size(leading) ? json_array_get(leading, i) : rest, json_array_get(array, i)))
            return false;
    return within(schema, "minItems", "maxItems", json_array_size(array));
}

static bool is_valid_object(struct validation *v, const json_t *schema, json_t *object)
{
    bool valid = true;
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member)) {
        const json_t *own = json_object_get(json_object_get(schema, "properties"), json_object_iter_key(member));
        json_t *name = json_string(json_object_iter_key(member));
        valid &= is_valid(v, json_object_get(schema, "propertyNames"), name);
        valid &=
            is_valid(v, own ? own : json_object_get(schema, "additionalProperties"), json_object_iter_value(member));
        json_decref(name);
    }
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++)
        valid &= json_object_get(object, json_string_value(json_array_get(required, i))) != NULL;
    return valid;
}

static const json_t *resolve(struct validation *v, const char *reference)
{
    const json_t *target = v->root;
    v->unsure |= strpbrk(reference, "%~") != NULL;
    while ((reference = strchr(reference, '/'))) {
        reference++;
        target = json_is_array(target) ? json_array_get(target, strtoul(reference, NULL, 10))
                                       : json_object_getn(target, reference, strcspn(reference, "/"));
    }
    return target;
}

static bool satisfies_between(struct validation *v, const json_t *schemas, const json_t *value, size_t least,
                              size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(schemas); i++)
        count += is_valid(v, json_array_get(schemas, i), value);
    return !schemas || (count >= least && count <= most);
}

static bool is_listed(const json_t *schema, const json_t *value)
{
    const json_t *constant = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    bool found = !list;
    for (size_t i = 0; i < json_array_size(list); i++)
        found |= equal(value, json_array_get(list, i));
    return found && (!constant || equal(value, constant));
}

static bool is_valid(struct validation *v, const json_t *schema, const json_t *value)
{
    if (!json_is_object(schema))
        return !json_is_false(schema);
    v->unsure |= ++v->visits > MOST_VISITS || json_object_get(schema, "format");
    if (v->unsure)
        return true;
    const json_t *type = json_object_get(schema, "type"), *all = json_object_get(schema, "allOf");
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    const bool nulled = json_is_null(value) && json_is_true(json_object_get(schema, "nullable"));
    return (!type || nulled || has_type(value, type)) && is_listed(schema, value) && !json_object_get(schema, "not") &&
           (!reference || is_valid(v, resolve(v, reference), value)) &&
           satisfies_between(v, all, value, json_array_size(all), SIZE_MAX) &&
           satisfies_between(v, json_object_get(schema, "anyOf"), value, 1, SIZE_MAX) &&
           satisfies_between(v, json_object_get(schema, "oneOf"), value, 1, 1) &&
           (!json_is_number(value) || is_valid_number(schema, number_of(value))) &&
           (!json_is_string(value) ||
            is_valid_string(v, schema, json_string_value(value), json_string_length(value))) &&
           (!json_is_array(value) || is_valid_array(v, schema, value)) &&
           (!json_is_object(value) || is_valid_object(v, schema, (json_t *)value));
}

bool validator_refuses(const json_t *schema, const json_t *value)
{
    struct validation v = {.root = schema};
    return !is_valid(&v, schema, value) && !v.unsure;
}
