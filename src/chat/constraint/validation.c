/* Checks a value that the schema itself gives, in an enum, a const or as a property's name. */
#include <math.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"
#include "chat/constraint/formats.h"
#include "chat/constraint/values.h"

/* Of schemas within one another. References may form a circle. */
#define MAX_NESTING 48

struct validation {
    struct compiler *c;
    const json_t *value, *listed; /* the value is known to be in that enum */
    int nesting;
};

static enum verdict check(struct validation *v, const json_t *schema, const json_t *value);

static enum verdict both(enum verdict a, enum verdict b)
{
    return MIN(a, b);
}

static enum verdict either(enum verdict a, enum verdict b)
{
    return MAX(a, b);
}

static enum verdict opposite(enum verdict verdict)
{
    return VALID - verdict;
}

static enum verdict verdict_of(bool valid)
{
    return valid ? VALID : INVALID;
}

/* Whether the number of things that are valid lies in the range. `counts` is by verdict. */
static enum verdict check_tally(const size_t *counts, size_t fewest, size_t most)
{
    const size_t least = counts[VALID], at_most = least + counts[UNCERTAIN];
    return least > most || at_most < fewest ? INVALID : least >= fewest && at_most <= most ? VALID : UNCERTAIN;
}

static enum verdict check_size(struct compiler *c, const json_t *schema, const char *minimum, const char *maximum,
                               size_t size)
{
    return verdict_of(size >= keyword_count(c, schema, minimum, 0) &&
                      size <= keyword_count(c, schema, maximum, UNLIMITED));
}

static enum verdict check_unevaluated(struct compiler *c, const json_t *schema, const char *name)
{
    if (!keyword(c, schema, name))
        return VALID;
    keyword_report(c, schema, name, "is not supported for the values of an enum or const");
    return UNCERTAIN;
}

static enum verdict check_number(struct compiler *c, const json_t *schema, const json_t *value)
{
    struct clause alone = {.schemas = {schema}, .count = 1};
    struct number_rule rule;
    scalars_read_numbers(c, &alone, &rule);
    if (!rule.bounded)
        return VALID;
    /* Bounds are not exact beyond the numbers that can be written. */
    if (fabs(json_number_value(value)) > 0x1p63) {
        keyword_report(c, schema, "minimum or maximum", "cannot be checked on a listed number beyond 2^63");
        return UNCERTAIN;
    }
    return verdict_of(number_admits(&rule, value));
}

static enum verdict check_string(struct compiler *c, const json_t *schema, const char *text)
{
    size_t length = 0;
    for (const char *at = text; *at; at++)
        length += (uint8_t)*at >> 6 != 2;
    enum verdict verdict = check_size(c, schema, "minLength", "maxLength", length);
    const char *pattern = json_string_value(keyword(c, schema, "pattern"));
    if (pattern)
        verdict = both(verdict, scalars_match(c, schema, pattern, text));
    const struct format *format = format_find(json_string_value(keyword(c, schema, "format")));
    if (format &&
        (scalars_match(c, schema, format->usual, text) != VALID || (format->longest && length > format->longest)))
        verdict = both(verdict, both(UNCERTAIN, scalars_match(c, schema, format->outline, text)));
    return verdict;
}

static enum verdict check_array(struct validation *v, const json_t *schema, const json_t *array)
{
    struct compiler *c = v->c;
    enum verdict verdict = check_size(c, schema, "minItems", "maxItems", json_array_size(array));
    const json_t *rest, *leading = arrays_leading_items(c, schema, &rest), *contained = keyword(c, schema, "contains");
    const bool unique = json_is_true(keyword(c, schema, "uniqueItems"));
    size_t counts[VALID + 1] = {0};
    for (size_t i = 0; i < json_array_size(array) && !c->region->failed; i++) {
        const json_t *item = json_array_get(array, i);
        verdict = both(verdict, check(v, i < json_array_size(leading) ? json_array_get(leading, i) : rest, item));
        counts[check(v, contained, item)]++;
        for (size_t j = 0; unique && j < i; j++)
            verdict = both(verdict, verdict_of(!values_equal(c->region, item, json_array_get(array, j))));
    }
    if (contained)
        verdict = both(verdict, check_tally(counts, keyword_count(c, schema, "minContains", 1),
                                            keyword_count(c, schema, "maxContains", UNLIMITED)));
    return both(verdict, check_unevaluated(c, schema, "unevaluatedItems"));
}

static enum verdict has_names(const json_t *object, const json_t *names)
{
    for (size_t i = 0; i < list_size(names) && json_is_string(list_item(names, i)); i++)
        if (!json_object_get(object, json_string_value(list_item(names, i))))
            return INVALID;
    return VALID;
}

static enum verdict check_member(struct validation *v, const json_t *schema, const json_t *object, const char *name)
{
    struct compiler *c = v->c;
    struct clause schemas = {0};
    enum verdict verdict = members_apply(c, schema, name, &schemas) ? VALID : UNCERTAIN;
    for (size_t i = 0; i < schemas.count; i++)
        verdict = both(verdict, check(v, schemas.schemas[i], json_object_get(object, name)));
    for (size_t i = 0; i < COUNT_OF(dependency_keywords); i++) {
        const json_t *dependent = json_object_get(keyword(c, schema, dependency_keywords[i]), name);
        verdict = both(verdict, both(has_names(object, dependent), check(v, dependent, object)));
    }
    const json_t *naming = keyword(c, schema, "propertyNames");
    return naming ? both(verdict, validate_name(c, &(struct clause){.schemas = {naming}, .count = 1}, name)) : verdict;
}

static enum verdict check_object(struct validation *v, const json_t *schema, json_t *object)
{
    struct compiler *c = v->c;
    enum verdict verdict = both(check_size(c, schema, "minProperties", "maxProperties", json_object_size(object)),
                                has_names(object, keyword_required(c, schema)));
    for (void *at = json_object_iter(object); at && !c->region->failed; at = json_object_iter_next(object, at))
        verdict = both(verdict, check_member(v, schema, object, json_object_iter_key(at)));
    return both(verdict, check_unevaluated(c, schema, "unevaluatedProperties"));
}

static bool is_listed(struct validation *v, const json_t *schema, const json_t *value)
{
    struct compiler *c = v->c;
    const json_t *constant = keyword(c, schema, "const"), *list = keyword(c, schema, "enum");
    bool found = !list || (list == v->listed && value == v->value);
    for (size_t i = 0; !found && i < json_array_size(list) && !c->region->failed; i++)
        found = values_equal(c->region, value, json_array_get(list, i));
    return found && (!constant || values_equal(c->region, value, constant));
}

static enum verdict check_branches(struct validation *v, const json_t *branches, const json_t *value, size_t fewest,
                                   size_t most)
{
    size_t counts[VALID + 1] = {0};
    for (size_t i = 0; i < list_size(branches) && (counts[VALID] < fewest || most < SIZE_MAX); i++)
        counts[check(v, list_item(branches, i), value)]++;
    return branches ? check_tally(counts, fewest, most) : VALID;
}

static enum verdict check_combinations(struct validation *v, const json_t *schema, const json_t *value)
{
    struct compiler *c = v->c;
    const json_t *parts = keyword_parts(c, schema), *negated = keyword(c, schema, "not"),
                 *condition = keyword(c, schema, "if");
    enum verdict verdict = check(v, reference_follow(c, schema), value);
    verdict = both(verdict, check_branches(v, parts, value, list_size(parts), SIZE_MAX));
    verdict = both(verdict, check_branches(v, keyword(c, schema, "anyOf"), value, 1, SIZE_MAX));
    verdict = both(verdict, check_branches(v, keyword(c, schema, "oneOf"), value, 1, 1));
    if (negated)
        verdict = both(verdict, opposite(check(v, negated, value)));
    if (!condition)
        return verdict;
    const enum verdict met = check(v, condition, value);
    return both(verdict, both(either(opposite(met), check(v, keyword(c, schema, "then"), value)),
                              either(met, check(v, keyword(c, schema, "else"), value))));
}

static enum verdict check(struct validation *v, const json_t *schema, const json_t *value)
{
    struct compiler *c = v->c;
    if (!json_is_object(schema))
        return verdict_of(!json_is_false(schema));
    if (!value || v->nesting == MAX_NESTING || c->region->failed)
        return UNCERTAIN;
    const unsigned type = type_of_value(value);
    if (!is_listed(v, schema, value) || !(type & types_of_schema(c, schema)))
        return INVALID;
    v->nesting++;
    enum verdict verdict =
        both(keywords_check(c, schema, type) ? VALID : UNCERTAIN, check_combinations(v, schema, value));
    if (json_is_number(value))
        verdict = both(verdict, check_number(c, schema, value));
    else if (json_is_string(value))
        verdict = both(verdict, check_string(c, schema, json_string_value(value)));
    else if (json_is_array(value))
        verdict = both(verdict, check_array(v, schema, value));
    else if (json_is_object(value))
        verdict = both(verdict, check_object(v, schema, (json_t *)value));
    v->nesting--;
    return verdict;
}

/* The facts that a value's rule can be asked for. */
static enum verdict check_fact(struct validation *v, struct fact fact)
{
    const char *text = json_string_value(v->value);
    if (fact.kind == FACT_FAILS)
        return opposite(check(v, fact.schema, v->value));
    if (fact.kind == FACT_UNNAMED)
        return verdict_of(!json_object_get(keyword(v->c, fact.schema, "properties"), text));
    const enum verdict verdict = scalars_match(v->c, fact.schema, fact.name, text);
    return fact.kind == FACT_MATCHES ? verdict : opposite(verdict);
}

enum verdict validate(struct compiler *c, const struct clause *source, const json_t *value, const json_t *listed)
{
    struct validation v = {c, value, .listed = listed};
    enum verdict verdict = verdict_of(value && !(type_of_value(value) & source->excluded));
    for (size_t i = 0; i < source->count && verdict != INVALID; i++)
        verdict = both(verdict, check(&v, source->schemas[i], value));
    for (size_t i = 0; i < source->fact_count && verdict != INVALID; i++)
        verdict = both(verdict, check_fact(&v, source->facts[i]));
    return verdict;
}

enum verdict validate_name(struct compiler *c, const struct clause *source, const char *name)
{
    json_t *text = json_string(name);
    if (!text)
        region_fail_for_memory(c->region);
    const enum verdict verdict = validate(c, source, text, NULL);
    json_decref(text);
    return verdict;
}
