/* The shapes of a clause's numbers, strings and listed values. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* Converting a number to decimals, in the arena's steps. */
#define STEPS_PER_NUMBER 500

/* What a clause demands of values that are not containers. */
struct demands {
    unsigned types;
    struct number_rule number;
    struct text_rule text;
};

static void read_bound(struct compiler *c, struct number_rule *rule, const json_t *schema, const char *name,
                       const char *exclusive_name, void (*narrow)(struct number_rule *, const json_t *, bool))
{
    const json_t *bound = keyword(c, schema, name), *exclusive = keyword(c, schema, exclusive_name);
    if (bound)
        narrow(rule, bound, json_is_true(exclusive)); /* as draft 4 and OpenAPI 3.0 write it */
    if (json_is_number(exclusive))
        narrow(rule, exclusive, true);
}

static bool read_numbers(struct compiler *c, const struct clause *clause, struct number_rule *rule)
{
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *factor = keyword(c, schema, "multipleOf");
        read_bound(c, rule, schema, "minimum", "exclusiveMinimum", number_raise_minimum);
        read_bound(c, rule, schema, "maximum", "exclusiveMaximum", number_lower_maximum);
        if (factor)
            number_require_multiple(rule, (int64_t)json_number_value(factor));
    }
    return number_is_possible(rule);
}

static void read_format(struct compiler *c, const json_t *schema, struct text_rule *rule,
                        const struct condition **conditions)
{
    const char *format = json_string_value(keyword(c, schema, "format"));
    uint32_t longest = UNLIMITED;
    const char *pattern = format ? pattern_of_format(format, &longest) : NULL;
    if (pattern)
        pattern_parse(c->arena, pattern, strlen(pattern), conditions);
    else if (format)
        keyword_report(c, schema, "format", "is '%.100s', which is not supported", format);
    rule->longest = MIN(rule->longest, longest);
}

static bool read_strings(struct compiler *c, const struct clause *clause, struct text_rule *rule)
{
    const struct condition *conditions = NULL;
    const json_t *patterned = NULL;
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i];
        rule->shortest = MAX(rule->shortest, keyword_count(c, schema, "minLength", 0));
        rule->longest = MIN(rule->longest, keyword_count(c, schema, "maxLength", UNLIMITED));
        read_format(c, schema, rule, &conditions);
        const char *pattern = json_string_value(keyword(c, schema, "pattern"));
        const char *problem = pattern ? pattern_parse(c->arena, pattern, strlen(pattern), &conditions) : NULL;
        if (problem)
            keyword_report(c, schema, "pattern", "has %s", problem);
        patterned = pattern && !patterned ? schema : patterned;
    }
    if (conditions && !(rule->automaton = automaton_build(c->arena, conditions)))
        keyword_report(c, patterned, "pattern", "is too complex");
    return text_prepare(rule, c->arena);
}

static struct demands read_demands(struct compiler *c, const struct clause *clause, enum form form)
{
    struct demands demands = {TYPE_ANY, .text = {.longest = UNLIMITED, .raw = form == FORM_RAW}};
    for (size_t i = 0; i < clause->count; i++)
        demands.types &= types_of_schema(c, clause->schemas[i]);
    demands.number = number_rule(!(demands.types & TYPE_FRACTION));
    if (demands.types & TYPE_INTEGER && !read_numbers(c, clause, &demands.number))
        demands.types &= ~(unsigned)(TYPE_INTEGER | TYPE_FRACTION);
    if (demands.number.bounded)
        arena_spend(c->arena, 4 * STEPS_PER_NUMBER * clause->count);
    if (demands.types & TYPE_STRING && !read_strings(c, clause, &demands.text))
        demands.types &= ~(unsigned)TYPE_STRING;
    return demands;
}

const char *shapes_spell(struct compiler *c, const json_t *value)
{
    if (json_is_real(value)) {
        char text[32];
        const double real = json_real_value(value);
        const bool plain = type_of_value(value) == TYPE_INTEGER && real > -1e15 && real < 1e15;
        snprintf(text, sizeof text, plain ? "%.*f" : "%.*g", plain ? 1 : numbers_shortest_digits(real), real);
        return arena_copy(c->arena, text, strlen(text));
    }
    const size_t length = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    char *text = ARENA_NEW(c->arena, char, length + 1);
    if (text && (!length || json_dumpb(value, text, length, JSON_ENCODE_ANY) != length))
        arena_fail_for_memory(c->arena);
    return c->arena->failed ? NULL : text;
}

static void add_spelling(struct compiler *c, struct target target, const json_t *value, const char *text)
{
    if (!text || !grammar_add_literal(c->grammar, target.rule, text, NULL))
        return;
    target.rule->shapes->branch = target.branch;
    target.rule->shapes->literals.items->value = value;
}

static void add_value(struct compiler *c, struct target target, const json_t *value)
{
    const bool raw = target.form == FORM_RAW;
    const char *text = raw && json_is_string(value) ? json_string_value(value) : shapes_spell(c, value);
    add_spelling(c, target, value, text);
    /* Qwen3.5's template teaches Python's constants. */
    if (raw && type_of_value(value) & (TYPE_NULL | TYPE_BOOLEAN))
        add_spelling(c, target, value, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
}

bool values_equal(struct arena *arena, const json_t *a, const json_t *b)
{
    const bool nested = json_is_array(a) || json_is_object(a);
    arena_spend(arena, 4 + (nested ? 4 * json_dumpb(a, NULL, 0, 0) : json_string_length(a) / 16));
    const bool mixed = json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b);
    return mixed ? json_number_value(a) == json_number_value(b) : json_equal(a, b);
}

static bool is_listed(struct compiler *c, const json_t *schema, const json_t *value, const json_t *source)
{
    const json_t *constant = keyword(c, schema, "const"), *list = keyword(c, schema, "enum");
    bool found = !list || list == source;
    for (size_t i = 0; !found && i < json_array_size(list) && !c->arena->failed; i++)
        found = values_equal(c->arena, value, json_array_get(list, i));
    return found && (!constant || values_equal(c->arena, value, constant));
}

/* A listed array or object is written as it stands, so nothing else may have a say about its parts. */
static void check_container_keywords(struct compiler *c, const json_t *schema)
{
    static const char *const names[] = {"items",      "prefixItems", "minItems",      "maxItems",
                                        "properties", "required",    "propertyNames", "additionalProperties"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (keyword(c, schema, names[i]))
            keyword_report(c, schema, names[i], "is not supported beside an enum or const of arrays or objects");
}

static bool admits(struct compiler *c, const struct clause *clause, const struct demands *demands, const json_t *value,
                   const json_t *source)
{
    const size_t steps = json_is_number(value) ? 3 * STEPS_PER_NUMBER : json_string_length(value);
    if (!arena_spend(c->arena, steps) || !(type_of_value(value) & demands->types))
        return false;
    for (size_t i = 0; i < clause->count; i++) {
        if (!is_listed(c, clause->schemas[i], value, source))
            return false;
        if (type_of_value(value) & (TYPE_ARRAY | TYPE_OBJECT))
            check_container_keywords(c, clause->schemas[i]);
    }
    if (json_is_string(value))
        return text_admits(&demands->text, json_string_value(value), json_string_length(value));
    return !json_is_number(value) || number_admits(&demands->number, value);
}

/* False if the clause lists no values. */
static bool add_listed_values(struct compiler *c, const struct clause *clause, const struct demands *demands,
                              struct target target)
{
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *constant = keyword(c, clause->schemas[i], "const"),
                     *list = keyword(c, clause->schemas[i], "enum");
        if (!constant && !list)
            continue;
        if (target.form == FORM_PARAMETERS) {
            keyword_report(c, clause->schemas[i], constant ? "const" : "enum", "must be inside a parameter");
            continue;
        }
        for (size_t j = 0; j < (constant ? 1 : json_array_size(list)) && !c->arena->failed; j++) {
            const json_t *value = constant ? constant : json_array_get(list, j);
            /* Bounds are not exact out there, so another branch might be thought to exclude it. */
            if (target.branch && fabs(json_number_value(value)) >= 0x1p63)
                keyword_report(c, clause->schemas[i], constant ? "const" : "enum",
                               "has too large a number for a oneOf");
            if (admits(c, clause, demands, value, constant ? NULL : list))
                add_value(c, target, value);
        }
        return true;
    }
    return false;
}

void shapes_add(struct compiler *c, const struct clause *clause, struct target target)
{
    const struct demands demands = read_demands(c, clause, target.form);
    if (add_listed_values(c, clause, &demands, target))
        return;
    if (demands.types & TYPE_NULL)
        add_value(c, target, json_null());
    if (demands.types & TYPE_BOOLEAN) {
        add_value(c, target, json_true());
        add_value(c, target, json_false());
    }
    if (demands.types & TYPE_INTEGER)
        grammar_add(c->grammar, target.rule,
                    &(struct shape){SHAPE_NUMBER, .branch = target.branch, .number = demands.number});
    if (demands.types & TYPE_STRING)
        grammar_add(c->grammar, target.rule,
                    &(struct shape){SHAPE_TEXT, .branch = target.branch, .text = demands.text});
    if (demands.types & TYPE_ARRAY)
        shapes_add_array(c, clause, target);
    if (demands.types & TYPE_OBJECT)
        shapes_add_object(c, clause, target);
}
