/* The shapes of a clause's numbers, strings and listed values. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/compiler.h"
#include "chat/constraint/formats.h"

/* Schemas repeat their formats and patterns, and an automaton is dear. */
struct known_text {
    const char *patterns;
    size_t bytes;
    struct text_rule rule;
    bool possible;
    struct known_text *next;
};

/* The patterns that a string must match or must not, each after a + or a - and before a NUL. */
struct text_demands {
    struct buffer patterns;
    struct count_range length;
    struct place_of_keyword cause; /* of the first pattern */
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

static void ban_number(struct compiler *c, struct number_rule *rule, double value, bool multiples)
{
    struct number_ban *ban = REGION_NEW(c->region, struct number_ban, 1);
    if (ban) {
        *ban = (struct number_ban){value, .multiples = multiples};
        number_ban(rule, ban);
    }
}

static void break_bound(struct compiler *c, struct number_rule *rule, const json_t *schema, const char *name)
{
    const bool is_minimum = strstr(name, "inimum");
    const bool was_exclusive =
        name[0] == 'e' || json_is_true(keyword(c, schema, is_minimum ? "exclusiveMinimum" : "exclusiveMaximum"));
    (is_minimum ? number_lower_maximum : number_raise_minimum)(rule, keyword(c, schema, name), !was_exclusive);
}

/* The values of a FACT_UNLISTED, as a list. */
static const json_t *unlisted_value(struct compiler *c, const struct fact *fact, size_t index)
{
    const json_t *list = keyword(c, fact->schema, fact->name);
    return strcmp(fact->name, "enum") == 0 ? json_array_get(list, index) : index ? NULL : list;
}

static void read_number_fact(struct compiler *c, const struct fact *fact, struct number_rule *rule)
{
    const json_t *value;
    if (fact->kind == FACT_FRACTION)
        ban_number(c, rule, 1, true);
    else if (fact->kind == FACT_BREAKS && strcmp(fact->name, "multipleOf") == 0)
        ban_number(c, rule, json_number_value(keyword_factor(c, fact->schema)), true);
    else if (fact->kind == FACT_BREAKS && fact->schema)
        break_bound(c, rule, fact->schema, fact->name);
    for (size_t i = 0; fact->kind == FACT_UNLISTED && (value = unlisted_value(c, fact, i)); i++)
        if (json_is_number(value))
            ban_number(c, rule, json_number_value(value), false);
}

bool scalars_read_numbers(struct compiler *c, const struct clause *clause, struct number_rule *rule)
{
    const unsigned types = clause_types(c, clause);
    *rule = number_rule(!(types & TYPE_FRACTION));
    if (!(types & TYPE_INTEGER))
        ban_number(c, rule, 1, true);
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *factor = keyword_factor(c, schema);
        read_bound(c, rule, schema, "minimum", "exclusiveMinimum", number_raise_minimum);
        read_bound(c, rule, schema, "maximum", "exclusiveMaximum", number_lower_maximum);
        if (factor)
            number_require_multiple(rule, factor);
    }
    for (size_t i = 0; i < clause->fact_count; i++)
        read_number_fact(c, &clause->facts[i], rule);
    const size_t numbers = rule->bounded ? 2 * clause->count + 16 * (size_t)rule->ban_count : 0;
    return region_spend(c->region, STEPS_PER_NUMBER * numbers) && number_is_possible(rule);
}

/* One with the same patterns, and with the same lengths too if `exact`. */
static const struct known_text *find_text(struct compiler *c, const struct text_demands *demands, bool exact)
{
    const size_t bytes = demands->patterns.length;
    for (const struct known_text *known = c->known_texts; known && region_spend(c->region, 1); known = known->next)
        if (known->bytes == bytes && (!bytes || memcmp(known->patterns, demands->patterns.data, bytes) == 0) &&
            (!exact || (known->rule.shortest == demands->length.fewest && known->rule.longest == demands->length.most)))
            return known;
    return NULL;
}

/* NULL without patterns, or after a report. */
static const struct automaton *build_automaton(struct compiler *c, const struct text_demands *demands)
{
    const struct known_text *similar = find_text(c, demands, false);
    if (similar)
        return similar->rule.automaton;
    const struct buffer *patterns = &demands->patterns;
    const struct condition *conditions = NULL;
    for (size_t at = 0; at < patterns->length; at += strlen(patterns->data + at) + 1) {
        const char *problem = pattern_parse(c->region, patterns->data + at + 1, patterns->data[at] == '-', &conditions);
        if (problem)
            keyword_report(c, demands->cause.schema, demands->cause.keyword, "has %s", problem);
    }
    const struct automaton *automaton = conditions ? automaton_build(c->region, conditions) : NULL;
    if (conditions && !automaton)
        keyword_report(c, demands->cause.schema, demands->cause.keyword, "is too complex");
    return automaton;
}

/* Frees the demands. */
static const struct known_text *compile_text(struct compiler *c, struct text_demands *demands)
{
    const struct buffer *patterns = &demands->patterns;
    if (patterns->failed)
        region_fail_for_memory(c->region);
    const struct known_text *known = find_text(c, demands, true);
    struct known_text *made = known ? NULL : REGION_NEW(c->region, struct known_text, 1);
    if (made) {
        made->patterns = patterns->length ? region_copy(c->region, patterns->data, patterns->length) : NULL;
        made->bytes = patterns->length;
        made->rule =
            (struct text_rule){demands->length.fewest, demands->length.most, .automaton = build_automaton(c, demands)};
        made->possible = text_prepare(&made->rule, c->region);
        made->next = c->known_texts;
        known = c->known_texts = made;
    }
    buffer_free(&demands->patterns);
    return c->region->failed ? NULL : known;
}

static const char *keyword_of_pattern(const json_t *schema, const char *pattern)
{
    if (json_object_get(json_object_get(schema, "patternProperties"), pattern))
        return "patternProperties";
    return json_object_get(schema, "pattern") ? "pattern" : "format";
}

static void demand_pattern(struct text_demands *demands, const json_t *schema, const char *pattern, bool negated)
{
    buffer_append_text(&demands->patterns, negated ? "-" : "+");
    buffer_append(&demands->patterns, pattern, strlen(pattern) + 1);
    if (!demands->cause.schema)
        demands->cause = (struct place_of_keyword){schema, keyword_of_pattern(schema, pattern)};
}

/* NULL if the pattern cannot be enforced, which is reported. */
static const struct text_rule *compile_pattern(struct compiler *c, const json_t *schema, const char *pattern)
{
    struct text_demands demands = {.length = {0, UNLIMITED}};
    demand_pattern(&demands, schema, pattern, false);
    const struct known_text *known = region_spend(c->region, strlen(pattern) / 8) ? compile_text(c, &demands) : NULL;
    buffer_free(&demands.patterns);
    return known && known->rule.automaton ? &known->rule : NULL;
}

enum verdict scalars_match(struct compiler *c, const json_t *schema, const char *pattern, const char *text)
{
    const struct text_rule *rule = compile_pattern(c, schema, pattern);
    if (!rule || !region_spend(c->region, 4 * strlen(text)))
        return UNCERTAIN;
    return text_admits(rule, text, strlen(text)) ? VALID : INVALID;
}

/* A pattern is tried alone first, so that a report names the right one and the others stay enforced. */
static void read_pattern(struct compiler *c, struct text_demands *demands, const json_t *schema, const char *pattern,
                         bool negated)
{
    if (pattern && compile_pattern(c, schema, pattern))
        demand_pattern(demands, schema, pattern, negated);
}

static void append_alternative(struct buffer *pattern, const char *text)
{
    buffer_append_text(pattern, "|");
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        buffer_printf(pattern, *at < 0x80 && !isalnum(*at) ? "\\x%02x" : "%c", *at);
}

/* Forbids the strings of a FACT_UNLISTED or a FACT_UNNAMED. */
static void read_exclusion(struct compiler *c, struct text_demands *demands, const struct fact *fact)
{
    buffer_append_text(&demands->patterns, "-^([]");
    const json_t *value;
    for (size_t i = 0; fact->kind == FACT_UNLISTED && (value = unlisted_value(c, fact, i)); i++)
        if (json_is_string(value))
            append_alternative(&demands->patterns, json_string_value(value));
    json_t *properties = fact->kind == FACT_UNNAMED ? (json_t *)keyword(c, fact->schema, "properties") : NULL;
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at))
        append_alternative(&demands->patterns, json_object_iter_key(at));
    buffer_append(&demands->patterns, ")$", sizeof ")$");
    region_spend(c->region, 4 * demands->patterns.length);
    if (!demands->cause.schema)
        demands->cause = (struct place_of_keyword){fact->schema, properties ? "properties" : fact->name};
}

const struct text_rule *scalars_read_strings(struct compiler *c, const struct clause *clause, bool outline)
{
    struct text_demands demands = {.length = clause_counts(c, clause, "minLength", "maxLength")};
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i];
        read_pattern(c, &demands, schema, json_string_value(keyword(c, schema, "pattern")), false);
        const struct format *format = format_find(json_string_value(keyword(c, schema, "format")));
        if (format)
            demand_pattern(&demands, schema, outline ? format->outline : format->usual, false);
        if (format && format->longest)
            demands.length.most = MIN(demands.length.most, format->longest);
    }
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++) {
        if (fact->kind == FACT_MATCHES || fact->kind == FACT_MISMATCHES)
            read_pattern(c, &demands, fact->schema, fact->name, fact->kind == FACT_MISMATCHES);
        else if (fact->kind == FACT_UNLISTED || fact->kind == FACT_UNNAMED)
            read_exclusion(c, &demands, fact);
    }
    const struct known_text *known = compile_text(c, &demands);
    return known && known->possible ? &known->rule : NULL;
}

const char *shapes_spell(struct compiler *c, const json_t *value)
{
    if (json_is_real(value)) {
        char text[32];
        const double real = json_real_value(value);
        const bool plain = type_of_value(value) == TYPE_INTEGER && real > -1e15 && real < 1e15;
        snprintf(text, sizeof text, plain ? "%.*f" : "%.*g", plain ? 1 : numbers_shortest_digits(real), real);
        return region_copy(c->region, text, strlen(text));
    }
    const size_t length = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    char *text = REGION_NEW(c->region, char, length + 1);
    if (text && (!length || json_dumpb(value, text, length, JSON_ENCODE_ANY) != length))
        region_fail_for_memory(c->region);
    return c->region->failed ? NULL : text;
}

static void add_spelling(struct compiler *c, struct target target, const json_t *value, const char *text)
{
    if (text && grammar_add_literal(c->grammar, target.rule, text, NULL))
        target.rule->shapes->literals.items->value = value;
}

void shapes_add_value(struct compiler *c, const json_t *value, struct target target)
{
    const bool raw = target.form == FORM_RAW;
    const struct text_rule any_text = {.longest = UNLIMITED, .raw = raw};
    if (json_is_string(value) && !text_admits(&any_text, json_string_value(value), json_string_length(value)))
        return;
    const char *text = raw && json_is_string(value) ? json_string_value(value) : shapes_spell(c, value);
    add_spelling(c, target, value, text);
    /* Qwen3.5's template teaches Python's constants. */
    if (raw && type_of_value(value) & (TYPE_NULL | TYPE_BOOLEAN))
        add_spelling(c, target, value, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
}

void shapes_add_scalars(struct compiler *c, const struct clause *clause, unsigned types, struct target target)
{
    struct shape number = {.kind = SHAPE_NUMBER};
    if (types & TYPE_NUMBER && scalars_read_numbers(c, clause, &number.number))
        grammar_add(c->grammar, target.rule, &number);
    const struct text_rule *rule = types & TYPE_STRING ? scalars_read_strings(c, clause, false) : NULL;
    if (rule) {
        struct shape text = {SHAPE_TEXT, .text = *rule};
        text.text.raw = target.form == FORM_RAW;
        grammar_add(c->grammar, target.rule, &text);
    }
}
