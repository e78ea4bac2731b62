/* The ways for a value to fail a schema: one for each thing that the schema demands. */
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"
#include "chat/constraint/formats.h"

struct denial {
    struct search *search;
    struct compiler *c;
    struct clause *clause;
    struct mark mark;
    const json_t *schema;
    bool has_way;
};

static void go_on(struct denial *d, bool possible)
{
    d->has_way |= cases_try(d->search, d->clause, d->mark, possible);
}

static void try_fact(struct denial *d, struct fact fact)
{
    clause_note(d->c, d->clause, fact);
    go_on(d, true);
}

static void deny(struct denial *d, const json_t *schema)
{
    clause_note(d->c, d->clause, (struct fact){FACT_FAILS, .schema = schema});
}

static void try_denying(struct denial *d, const json_t *schema)
{
    if (schema)
        try_fact(d, (struct fact){FACT_FAILS, .schema = schema});
}

/* The schema counts as failed, which lets more through. */
static void give_up(struct denial *d, const char *name)
{
    if (d->search->target.rule)
        keyword_report(d->c, d->schema, name, "is not supported where a value must fail it, as under not or oneOf");
    go_on(d, true);
}

static void try_breaking_count(struct denial *d, const char *name)
{
    if (keyword(d->c, d->schema, name))
        try_fact(d, (struct fact){FACT_BREAKS, keyword_count(d->c, d->schema, name, 0), .name = name});
}

/* A oneOf fails if no branch holds, or if two do. */
static void fail_choices(struct denial *d)
{
    const json_t *any = keyword(d->c, d->schema, "anyOf"), *one = keyword(d->c, d->schema, "oneOf");
    const json_t *const lists[] = {any, one};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < json_array_size(lists[i]); j++)
            if (!cases_exclude(d->search, d->clause, json_array_get(lists[i], j)))
                deny(d, json_array_get(lists[i], j));
        go_on(d, lists[i]);
    }
    for (size_t i = 0; i < json_array_size(one) && !d->search->done; i++)
        for (size_t j = 0; j < i && !d->search->done; j++)
            go_on(d, clause_include(d->c, d->clause, json_array_get(one, i)) &&
                         clause_include(d->c, d->clause, json_array_get(one, j)));
}

static void fail_combinations(struct denial *d)
{
    struct compiler *c = d->c;
    const json_t *parts = keyword_parts(c, d->schema), *negated = keyword(c, d->schema, "not");
    for (size_t i = 0; i < list_size(parts); i++)
        try_denying(d, list_item(parts, i));
    fail_choices(d);
    go_on(d, negated && clause_include(c, d->clause, negated));
    const json_t *condition = keyword(c, d->schema, "if"), *then = keyword(c, d->schema, "then"),
                 *otherwise = keyword(c, d->schema, "else");
    if (condition && then) {
        deny(d, then);
        go_on(d, clause_include(c, d->clause, condition));
    }
    if (condition && otherwise) {
        deny(d, condition);
        try_denying(d, otherwise);
    }
}

/* An array or an object is kept from a listed one only if that is empty. */
static void fail_list(struct denial *d, const char *name, unsigned types)
{
    const json_t *list = keyword(d->c, d->schema, name);
    if (!list)
        return;
    if (types & (TYPE_NUMBER | TYPE_STRING)) {
        try_fact(d, (struct fact){FACT_UNLISTED, .schema = d->schema, .name = name});
        return;
    }
    const bool is_enum = strcmp(name, "enum") == 0;
    for (size_t i = 0; i < (is_enum ? json_array_size(list) : 1); i++) {
        const json_t *value = is_enum ? json_array_get(list, i) : list;
        if (type_of_value(value) == types && json_array_size(value) + json_object_size(value)) {
            give_up(d, name);
            return;
        }
    }
    try_fact(d, (struct fact){FACT_BREAKS, .name = types == TYPE_ARRAY ? "maxItems" : "maxProperties"});
}

static void fail_as_number(struct denial *d)
{
    static const char *const bounds[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
    const unsigned allowed = types_of_schema(d->c, d->schema);
    if (!(allowed & TYPE_FRACTION))
        try_fact(d, (struct fact){.kind = FACT_FRACTION});
    if (!(allowed & TYPE_INTEGER)) {
        d->clause->excluded |= TYPE_FRACTION;
        go_on(d, true);
    }
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (json_is_number(keyword(d->c, d->schema, bounds[i])))
            try_fact(d, (struct fact){FACT_BREAKS, .schema = d->schema, .name = bounds[i]});
    if (keyword_factor(d->c, d->schema))
        try_fact(d, (struct fact){FACT_BREAKS, .schema = d->schema, .name = "multipleOf"});
}

static void fail_as_string(struct denial *d)
{
    try_breaking_count(d, "minLength");
    try_breaking_count(d, "maxLength");
    const char *pattern = json_string_value(keyword(d->c, d->schema, "pattern"));
    const struct format *format = format_find(json_string_value(keyword(d->c, d->schema, "format")));
    if (pattern)
        try_fact(d, (struct fact){FACT_MISMATCHES, .schema = d->schema, .name = pattern});
    if (format)
        try_fact(d, (struct fact){FACT_MISMATCHES, .schema = d->schema, .name = format->outline});
}

static bool is_unique(struct denial *d)
{
    bool unique = clause_counts(d->c, d->clause, "minItems", "maxItems").most < 2;
    for (size_t i = 0; i < d->clause->count; i++)
        unique |= json_is_true(keyword(d->c, d->clause->schemas[i], "uniqueItems"));
    return unique;
}

static void fail_as_array(struct denial *d)
{
    struct compiler *c = d->c;
    try_breaking_count(d, "minItems");
    try_breaking_count(d, "maxItems");
    const json_t *rest, *leading = arrays_leading_items(c, d->schema, &rest);
    const uint32_t positions = (uint32_t)json_array_size(leading);
    for (uint32_t i = 0; i < positions; i++)
        try_fact(d, (struct fact){FACT_ITEM_FAILS, i, .schema = json_array_get(leading, i)});
    if (rest)
        try_fact(d, (struct fact){FACT_ODD_ITEM, positions, .schema = rest});
    const json_t *contained = keyword(c, d->schema, "contains");
    if (contained && (keyword_count(c, d->schema, "minContains", 1) != 1 || keyword(c, d->schema, "maxContains")))
        give_up(d, "contains");
    else if (contained)
        try_fact(d, (struct fact){FACT_ALL_FAIL, .schema = contained});
    if (json_is_true(keyword(c, d->schema, "uniqueItems")) && !is_unique(d))
        give_up(d, "uniqueItems");
    if (keyword(c, d->schema, "unevaluatedItems"))
        give_up(d, "unevaluatedItems");
}

static void fail_by_member(struct denial *d, const char *name)
{
    struct clause value = {0};
    if (!members_apply(d->c, d->schema, name, &value))
        go_on(d, true);
    for (size_t i = 0; i < value.count; i++)
        try_fact(d, (struct fact){FACT_PRESENT, .schema = value.schemas[i], .name = name});
}

static void fail_by_dependency(struct denial *d, const char *name, const json_t *dependent)
{
    for (size_t i = 0; i < list_size(dependent); i++) {
        const json_t *item = list_item(dependent, i);
        clause_note(d->c, d->clause, (struct fact){FACT_PRESENT, .name = name});
        try_fact(d, json_is_string(item) ? (struct fact){FACT_ABSENT, .name = json_string_value(item)}
                                         : (struct fact){FACT_FAILS, .schema = item});
    }
}

/* Members that the clause does not mention are brought in only where it invites them, or as the last resort. */
static void fail_by_members(struct denial *d)
{
    struct compiler *c = d->c;
    json_t *names = members_list(c, d->clause), *properties = (json_t *)keyword(c, d->schema, "properties");
    for (void *at = json_object_iter(names); at && !d->search->done; at = json_object_iter_next(names, at))
        fail_by_member(d, json_object_iter_key(at));
    json_t *patterns = (json_t *)keyword(c, d->schema, "patternProperties");
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at))
        try_fact(d, (struct fact){FACT_ODD_MEMBER, .schema = d->schema, .name = json_object_iter_key(at)});
    if (keyword(c, d->schema, "additionalProperties"))
        try_fact(d, (struct fact){FACT_ODD_MEMBER, .schema = d->schema});
    for (void *at = json_object_iter(properties); at && !d->search->done; at = json_object_iter_next(properties, at)) {
        const char *name = json_object_iter_key(at);
        if (!json_object_get(names, name) && (!d->has_way || members_may_have(c, d->clause, name)))
            fail_by_member(d, name);
    }
    json_decref(names);
}

static void fail_as_object(struct denial *d)
{
    struct compiler *c = d->c;
    const json_t *required = keyword_required(c, d->schema);
    for (size_t i = 0; i < json_array_size(required); i++)
        try_fact(d, (struct fact){FACT_ABSENT, .name = json_string_value(json_array_get(required, i))});
    try_breaking_count(d, "minProperties");
    try_breaking_count(d, "maxProperties");
    for (size_t i = 0; i < COUNT_OF(dependency_keywords); i++) {
        json_t *dependencies = (json_t *)keyword(c, d->schema, dependency_keywords[i]);
        for (void *at = json_object_iter(dependencies); at; at = json_object_iter_next(dependencies, at))
            fail_by_dependency(d, json_object_iter_key(at), json_object_iter_value(at));
    }
    fail_by_members(d);
    if (keyword(c, d->schema, "propertyNames"))
        give_up(d, "propertyNames");
    if (keyword(c, d->schema, "unevaluatedProperties"))
        give_up(d, "unevaluatedProperties");
}

/* If the schema requires a member that is never written, that way costs nothing and covers all the others. */
static bool fail_for_free(struct denial *d)
{
    const json_t *required = keyword_required(d->c, d->schema);
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (!members_may_have(d->c, d->clause, name)) {
            try_fact(d, (struct fact){FACT_ABSENT, .name = name});
            return true;
        }
    }
    return false;
}

void negation_try(struct search *search, struct clause *clause, const json_t *schema)
{
    struct compiler *c = search->c;
    struct denial d = {search, c, clause, clause->mark, schema, false};
    const unsigned types = clause_types(c, clause);
    if (clause_holds(clause, schema) || !(json_is_object(schema) || json_is_false(schema)))
        return;
    if (types == TYPE_OBJECT && fail_for_free(&d))
        return;
    if (cases_exclude(search, clause, schema) || !keywords_check(c, schema, types)) {
        go_on(&d, true);
        return;
    }
    const json_t *target = reference_follow(c, schema);
    try_denying(&d, target);
    if (target && c->draft && c->draft <= 7) /* which ignore what stands beside a $ref */
        return;
    fail_list(&d, "enum", types);
    fail_list(&d, "const", types);
    fail_combinations(&d);
    if (types & TYPE_NUMBER)
        fail_as_number(&d);
    else if (types == TYPE_STRING)
        fail_as_string(&d);
    else if (types == TYPE_ARRAY)
        fail_as_array(&d);
    else
        fail_as_object(&d);
}
