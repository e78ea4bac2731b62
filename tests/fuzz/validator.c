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

/* A keyword that is null counts as absent. */
static const json_t *get(const json_t *schema, const char *name)
{
    const json_t *value = json_object_get(schema, name);
    return json_is_null(value) ? NULL : value;
}

/* Holds every 64-bit integer exactly. */
static long double number_of(const json_t *value)
{
    return json_is_integer(value) ? (long double)json_integer_value(value) : json_real_value(value);
}

static bool equal(const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b))
        return number_of(a) == number_of(b);
    if (!a || !b || json_typeof(a) != json_typeof(b) || !(json_is_array(a) || json_is_object(a)))
        return json_equal(a, b);
    bool same = json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; i < json_array_size(a); i++)
        same &= equal(json_array_get(a, i), json_array_get(b, i));
    for (void *at = json_object_iter((json_t *)a); at; at = json_object_iter_next((json_t *)a, at))
        same &= equal(json_object_iter_value(at), json_object_get(b, json_object_iter_key(at)));
    return same;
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
    return strcmp(name, names[json_typeof(value)]) == 0 || strcmp(name, "any") == 0 ||
           (strcmp(name, "integer") == 0 && json_is_number(value) && number_of(value) == floorl(number_of(value)));
}

static bool within(const json_t *schema, const char *least, const char *most, long double amount)
{
    const json_t *low = get(schema, least), *high = get(schema, most);
    return (!low || amount >= number_of(low)) && (!high || amount <= number_of(high));
}

static bool clears(const json_t *schema, const char *name, const char *inclusive_name, int sign, long double number)
{
    const json_t *bound = get(schema, name);
    if (json_is_true(bound))
        bound = get(schema, inclusive_name);
    return !json_is_number(bound) || sign * number > sign * number_of(bound);
}

/* The decimals that the text had are lost in a double, so a fraction is judged only up to its rounding. */
static bool is_multiple(struct validation *v, long double number, long double factor)
{
    if (factor == floorl(factor))
        return fmodl(number, factor) == 0;
    const long double quotient = number / factor;
    v->unsure |= fabsl(quotient) > 1e12L;
    return fabsl(quotient - roundl(quotient)) <= fabsl(quotient) * 1e-15L;
}

static bool is_valid_number(struct validation *v, const json_t *schema, long double number)
{
    const json_t *factor = get(schema, "multipleOf");
    return within(schema, "minimum", "maximum", number) && clears(schema, "exclusiveMinimum", "minimum", 1, number) &&
           clears(schema, "exclusiveMaximum", "maximum", -1, number) &&
           (!factor || is_multiple(v, number, number_of(factor)));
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

static size_t count_characters(const char *text)
{
    size_t characters = 0;
    for (; *text; text++)
        characters += ((unsigned char)*text & 0xC0) != 0x80;
    return characters;
}

static bool is_valid_string(struct validation *v, const json_t *schema, const char *text, size_t length)
{
    const size_t characters = count_characters(text);
    const char *pattern = json_string_value(get(schema, "pattern"));
    return within(schema, "minLength", "maxLength", characters) &&
           (!pattern || matches(v, pattern, text, length, characters == length));
}

static bool is_unique(const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        for (size_t j = 0; j < i; j++)
            if (equal(json_array_get(array, i), json_array_get(array, j)))
                return false;
    return true;
}

static bool contains_enough(struct validation *v, const json_t *schema, const json_t *array)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(array); i++)
        count += is_valid(v, get(schema, "contains"), json_array_get(array, i));
    return (count || get(schema, "minContains")) && within(schema, "minContains", "maxContains", count);
}

static bool is_valid_array(struct validation *v, const json_t *schema, const json_t *array)
{
    const json_t *leading = get(schema, "prefixItems"), *rest = get(schema, "items");
    if (json_is_array(rest)) {
        leading = rest;
        rest = get(schema, "additionalItems");
    }
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!is_valid(v, i < json_array_size(leading) ? json_array_get(leading, i) : rest, json_array_get(array, i)))
            return false;
    return within(schema, "minItems", "maxItems", json_array_size(array)) &&
           (!json_is_true(get(schema, "uniqueItems")) || is_unique(array)) &&
           (!get(schema, "contains") || contains_enough(v, schema, array));
}

static bool has_names(const json_t *object, const json_t *names)
{
    bool found = !json_is_string(names) || json_object_get(object, json_string_value(names));
    for (size_t i = 0; i < json_array_size(names); i++)
        found &= has_names(object, json_array_get(names, i));
    return found;
}

static bool is_valid_member(struct validation *v, const json_t *schema, const char *name, const json_t *value)
{
    const json_t *own = json_object_get(get(schema, "properties"), name);
    json_t *patterns = (json_t *)get(schema, "patternProperties"), *key = json_string(name);
    bool valid = is_valid(v, own, value) && is_valid(v, get(schema, "propertyNames"), key), covered = own;
    json_decref(key);
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
        if (matches(v, json_object_iter_key(at), name, strlen(name), count_characters(name) == strlen(name))) {
            valid &= is_valid(v, json_object_iter_value(at), value);
            covered = true;
        }
    }
    return valid && (covered || is_valid(v, get(schema, "additionalProperties"), value));
}

static bool is_valid_object(struct validation *v, const json_t *schema, json_t *object)
{
    static const char *const dependencies[] = {"dependencies", "dependentRequired", "dependentSchemas"};
    bool valid = has_names(object, get(schema, "required")) &&
                 within(schema, "minProperties", "maxProperties", json_object_size(object));
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        valid &= is_valid_member(v, schema, json_object_iter_key(at), json_object_iter_value(at));
        for (size_t i = 0; i < sizeof dependencies / sizeof *dependencies; i++) {
            const json_t *dependent = json_object_get(get(schema, dependencies[i]), json_object_iter_key(at));
            valid &= has_names(object, dependent) && is_valid(v, dependent, object);
        }
    }
    json_t *properties = (json_t *)get(schema, "properties");
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        if (json_is_true(get(json_object_iter_value(at), "required")))
            valid &= json_object_get(object, json_object_iter_key(at)) != NULL;
    return valid;
}

static bool has_ids(const json_t *root)
{
    char *text = json_dumps(root, 0);
    const bool found = !text || strstr(text, "id\": \"");
    free(text);
    return found;
}

static const json_t *resolve(struct validation *v, const char *reference)
{
    const json_t *target = v->root;
    v->unsure |= strpbrk(reference, "%~") || (strcmp(reference, "#") != 0 && strncmp(reference, "#/", 2) != 0) ||
                 has_ids(v->root);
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
    const json_t *constant = json_object_get(schema, "const"), *list = get(schema, "enum");
    bool found = !list;
    for (size_t i = 0; i < json_array_size(list); i++)
        found |= equal(value, json_array_get(list, i));
    return found && (!constant || equal(value, constant));
}

static bool is_beyond_us(const json_t *schema)
{
    return get(schema, "format") || get(schema, "unevaluatedProperties") || get(schema, "unevaluatedItems") ||
           get(schema, "extends") || get(schema, "disallow") || get(schema, "divisibleBy");
}

static bool meets_conditions(struct validation *v, const json_t *schema, const json_t *value)
{
    const json_t *negated = get(schema, "not"), *condition = get(schema, "if");
    return (!negated || !is_valid(v, negated, value)) &&
           (!condition || is_valid(v, get(schema, is_valid(v, condition, value) ? "then" : "else"), value));
}

static bool is_valid(struct validation *v, const json_t *schema, const json_t *value)
{
    if (!json_is_object(schema))
        return !json_is_false(schema);
    v->unsure |= ++v->visits > MOST_VISITS || is_beyond_us(schema);
    if (v->unsure)
        return true;
    const json_t *type = get(schema, "type"), *all = get(schema, "allOf");
    const char *reference = json_string_value(get(schema, "$ref"));
    const bool nulled = json_is_null(value) && json_is_true(get(schema, "nullable"));
    v->unsure |= (nulled || reference) && get(v->root, "$schema"); /* the drafts differ on these */
    return (!type || nulled || has_type(value, type)) && is_listed(schema, value) &&
           meets_conditions(v, schema, value) && (!reference || is_valid(v, resolve(v, reference), value)) &&
           satisfies_between(v, all, value, json_array_size(all), SIZE_MAX) &&
           satisfies_between(v, get(schema, "anyOf"), value, 1, SIZE_MAX) &&
           satisfies_between(v, get(schema, "oneOf"), value, 1, 1) &&
           (!json_is_number(value) || is_valid_number(v, schema, number_of(value))) &&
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
