/* Which members a clause's objects have, and which schemas apply to the value of each. */
#include <string.h>

#include "chat/constraint/compiler.h"

/* Handling one member, in the region's steps. */
#define STEPS_PER_MEMBER 30

static void note_name(struct compiler *c, json_t *names, const char *name, bool required)
{
    const bool known = json_object_get(names, name);
    if (region_spend(c->region, STEPS_PER_MEMBER + strlen(name)) && (required || !known) &&
        json_object_set_new(names, name, json_boolean(required)) != 0)
        region_fail_for_memory(c->region);
}

static json_t *add_required(struct compiler *c, const struct clause *clause, json_t *names)
{
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *required = keyword_required(c, clause->schemas[i]);
        for (size_t j = 0; j < json_array_size(required); j++)
            note_name(c, names, json_string_value(json_array_get(required, j)), true);
    }
    for (size_t i = 0; i < clause->fact_count; i++)
        if (clause->facts[i].kind == FACT_PRESENT)
            note_name(c, names, clause->facts[i].name, true);
    return names;
}

json_t *members_required(struct compiler *c, const struct clause *clause)
{
    return add_required(c, clause, json_object());
}

json_t *members_list(struct compiler *c, const struct clause *clause)
{
    json_t *names = json_object();
    for (size_t i = 0; i < clause->count; i++) {
        json_t *properties = (json_t *)keyword(c, clause->schemas[i], "properties");
        const char *name;
        const json_t *schema;
        json_object_foreach(properties, name, schema)
        {
            if (!json_is_object(schema) && !json_is_boolean(schema))
                keyword_report(c, clause->schemas[i], "properties", "gives '%.100s' no schema", name);
            note_name(c, names, name, false);
        }
    }
    add_required(c, clause, names);
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++) {
        if (fact->kind != FACT_NEEDS || !members_may_have(c, clause, fact->name))
            continue;
        note_name(c, names, fact->name, false);
        for (size_t i = 0; i < list_size(fact->schema); i++)
            note_name(c, names, json_string_value(list_item(fact->schema, i)), false);
    }
    return names;
}

static bool is_malformed(struct compiler *c, const json_t *schema, const char *name)
{
    const json_t *value = json_object_get(schema, name);
    return value && !json_is_null(value) && !keyword(c, schema, name);
}

static enum verdict matches(struct compiler *c, const json_t *schema, const char *pattern, const char *name,
                            const struct clause *key)
{
    const enum verdict verdict = scalars_match(c, schema, pattern, name ? name : "");
    if (name || verdict == UNCERTAIN)
        return verdict;
    return clause_has_fact(key, (struct fact){FACT_MATCHES, .schema = schema, .name = pattern}) ? VALID : INVALID;
}

/* Appends the schemas from `properties` and `patternProperties`, and tells whether there are any. */
static enum verdict apply_own(struct compiler *c, const json_t *schema, const char *name, const struct clause *key,
                              struct clause *value)
{
    const json_t *own = name ? json_object_get(keyword(c, schema, "properties"), name) : NULL;
    clause_append(c, value, own);
    bool found = own, doubtful = is_malformed(c, schema, "properties") || is_malformed(c, schema, "patternProperties");
    json_t *patterns = (json_t *)keyword(c, schema, "patternProperties");
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
        const enum verdict verdict = matches(c, schema, json_object_iter_key(at), name, key);
        if (verdict == VALID)
            clause_append(c, value, json_object_iter_value(at));
        found |= verdict == VALID;
        doubtful |= verdict == UNCERTAIN;
    }
    return doubtful ? UNCERTAIN : found ? VALID : INVALID;
}

static bool apply(struct compiler *c, const json_t *schema, const char *name, const struct clause *key,
                  struct clause *value)
{
    const enum verdict covered = apply_own(c, schema, name, key, value);
    if (covered == INVALID)
        clause_append(c, value, keyword(c, schema, "additionalProperties"));
    return covered != UNCERTAIN;
}

bool members_apply(struct compiler *c, const json_t *schema, const char *name, struct clause *value)
{
    return apply(c, schema, name, NULL, value);
}

static bool is_evaluated(struct compiler *c, const struct clause *clause, const json_t *schema, const char *name,
                         const struct clause *key)
{
    struct clause family = {0}, unused = {0};
    clause_family(c, clause, schema, &family);
    for (size_t i = 0; i < family.count; i++) {
        const json_t *member = family.schemas[i];
        if (apply_own(c, member, name, key, &unused) != INVALID || keyword(c, member, "additionalProperties") ||
            (i && keyword(c, member, "unevaluatedProperties")) || !keywords_check(c, member, TYPE_OBJECT))
            return true;
    }
    return false;
}

static bool is_badly_named(struct compiler *c, const json_t *schema, const char *name)
{
    const json_t *naming = name ? keyword(c, schema, "propertyNames") : NULL;
    if (!naming)
        return false;
    const enum verdict verdict = validate_name(c, &(struct clause){.schemas = {naming}, .count = 1}, name);
    return verdict == INVALID || (verdict == UNCERTAIN && !c->lenient_name);
}

void members_describe(struct compiler *c, const struct clause *clause, const char *name, const struct clause *key,
                      struct clause *value)
{
    region_spend(c->region, STEPS_PER_MEMBER + clause->fact_count);
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *unevaluated = keyword(c, schema, "unevaluatedProperties");
        apply(c, schema, name, key, value);
        if (unevaluated && !is_evaluated(c, clause, schema, name, key))
            clause_append(c, value, unevaluated);
        if (is_badly_named(c, schema, name))
            clause_append(c, value, json_false());
    }
    for (const struct fact *fact = clause->facts; name && fact < clause->facts + clause->fact_count; fact++) {
        if (fact->kind == FACT_ABSENT && strcmp(fact->name, name) == 0)
            clause_append(c, value, json_false());
        if (fact->kind == FACT_PRESENT && fact->schema && strcmp(fact->name, name) == 0)
            clause_note(c, value, (struct fact){FACT_FAILS, .schema = fact->schema});
    }
}

void members_make_odd(struct compiler *c, struct fact fact, struct clause *key, struct clause *value)
{
    json_t *patterns = (json_t *)keyword(c, fact.schema, "patternProperties");
    if (fact.name) {
        clause_note(c, key, (struct fact){FACT_MATCHES, .schema = fact.schema, .name = fact.name});
        clause_note(c, value, (struct fact){FACT_FAILS, .schema = json_object_get(patterns, fact.name)});
        return;
    }
    if (keyword(c, fact.schema, "properties"))
        clause_note(c, key, (struct fact){FACT_UNNAMED, .schema = fact.schema});
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at))
        clause_note(c, key, (struct fact){FACT_MISMATCHES, .schema = fact.schema, .name = json_object_iter_key(at)});
    clause_note(c, value, (struct fact){FACT_FAILS, .schema = keyword(c, fact.schema, "additionalProperties")});
}

bool members_are_open(struct compiler *c, const struct clause *clause)
{
    bool lists = false, invites = false, has_patterns = false;
    size_t listed = 0;
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *properties = keyword(c, schema, "properties");
        has_patterns |= json_object_size(keyword(c, schema, "patternProperties")) > 0;
        /* Empty properties stand for a tool without parameters at the top, and for a free object further in. */
        lists |= json_object_size(properties) || (properties && schema == c->root) || has_patterns;
        listed += json_object_size(properties);
        invites |= keyword(c, schema, "additionalProperties") || keyword(c, schema, "unevaluatedProperties");
        /* What was left out of a lenient tool's schema may have listed more. */
        invites |= c->lenient_name && !keywords_check(c, schema, TYPE_OBJECT);
    }
    return !lists || invites ||
           (!has_patterns && clause_counts(c, clause, "minProperties", "maxProperties").fewest > listed);
}

bool members_may_have(struct compiler *c, const struct clause *clause, const char *name)
{
    struct clause unused = {0};
    for (size_t i = 0; i < clause->count; i++)
        if (apply_own(c, clause->schemas[i], name, NULL, &unused) != INVALID)
            return true;
    json_t *required = members_required(c, clause);
    const bool is_required = json_object_get(required, name);
    json_decref(required);
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++)
        for (size_t i = 0; fact->kind == FACT_NEEDS && i < list_size(fact->schema) && region_spend(c->region, 1); i++)
            if (strcmp(json_string_value(list_item(fact->schema, i)), name) == 0)
                return true;
    return is_required || members_are_open(c, clause);
}
