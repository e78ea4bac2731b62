/* Building clauses, and the questions about one that concern every type. */
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"

bool clause_holds(const struct clause *clause, const json_t *schema)
{
    for (size_t i = 0; i < clause->count; i++)
        if (clause->schemas[i] == schema)
            return true;
    return false;
}

bool clause_has_fact(const struct clause *clause, struct fact fact)
{
    for (size_t i = 0; i < clause->fact_count; i++)
        if (memcmp(&clause->facts[i], &fact, sizeof fact) == 0)
            return true;
    return false;
}

static void fail_for_room(struct compiler *c, int limit)
{
    region_fail(c->region, "more than %d schemas apply to one value; use fewer allOf, anyOf, oneOf and $ref", limit);
}

void clause_append(struct compiler *c, struct clause *clause, const json_t *schema)
{
    if (!schema || clause_holds(clause, schema))
        return;
    if (clause->count == MAX_CLAUSE)
        fail_for_room(c, MAX_CLAUSE);
    else
        clause->schemas[clause->count++] = schema;
}

void clause_note(struct compiler *c, struct clause *clause, struct fact fact)
{
    if (!region_spend(c->region, 1 + clause->fact_count) || clause_has_fact(clause, fact))
        return;
    if (clause->fact_count == MAX_FACTS) {
        fail_for_room(c, MAX_FACTS);
        return;
    }
    clause->decided[clause->fact_count] = false;
    clause->facts[clause->fact_count++] = fact;
}

static void note_choices(struct compiler *c, struct clause *clause, const json_t *schema)
{
    if (keyword(c, schema, "anyOf"))
        clause_note(c, clause, (struct fact){FACT_ANY_OF, .schema = schema});
    if (keyword(c, schema, "oneOf"))
        clause_note(c, clause, (struct fact){FACT_ONE_OF, .schema = schema});
    if (keyword(c, schema, "if") && (keyword(c, schema, "then") || keyword(c, schema, "else")))
        clause_note(c, clause, (struct fact){FACT_IF, .schema = schema});
    if (keyword(c, schema, "not"))
        clause_note(c, clause, (struct fact){FACT_FAILS, .schema = keyword(c, schema, "not")});
    for (size_t i = 0; i < COUNT_OF(dependency_keywords); i++) {
        json_t *dependencies = (json_t *)keyword(c, schema, dependency_keywords[i]);
        const char *name;
        const json_t *dependent;
        json_object_foreach(dependencies, name, dependent)
        {
            const bool is_names = json_is_array(dependent) || json_is_string(dependent);
            clause_note(c, clause,
                        (struct fact){is_names ? FACT_NEEDS : FACT_DEPENDENCY, .schema = dependent, .name = name});
        }
    }
}

bool clause_include(struct compiler *c, struct clause *clause, const json_t *schema)
{
    if (!region_spend(c->region, 1 + clause->count) || json_is_false(schema))
        return false;
    if (!json_is_object(schema) || clause_holds(clause, schema))
        return true;
    clause_append(c, clause, schema);
    note_choices(c, clause, schema);
    if (!clause_include(c, clause, reference_follow(c, schema)))
        return false;
    const json_t *parts = keyword_parts(c, schema);
    for (size_t i = 0; i < list_size(parts); i++)
        if (!clause_include(c, clause, list_item(parts, i)))
            return false;
    return true;
}

bool clause_unfold(struct compiler *c, struct clause *clause, const struct clause *source)
{
    clause->excluded = source->excluded;
    for (size_t i = 0; i < source->fact_count; i++)
        clause_note(c, clause, source->facts[i]);
    for (size_t i = 0; i < source->count; i++)
        if (!clause_include(c, clause, source->schemas[i]))
            return false;
    return true;
}

unsigned clause_types(struct compiler *c, const struct clause *clause)
{
    unsigned types = TYPE_ANY & ~clause->excluded;
    for (size_t i = 0; i < clause->count; i++)
        types &= types_of_schema(c, clause->schemas[i]);
    return types;
}

struct count_range clause_counts(struct compiler *c, const struct clause *clause, const char *minimum,
                                 const char *maximum)
{
    int64_t fewest = 0, most = UNLIMITED;
    for (size_t i = 0; i < clause->count; i++) {
        fewest = MAX(fewest, keyword_count(c, clause->schemas[i], minimum, 0));
        most = MIN(most, keyword_count(c, clause->schemas[i], maximum, UNLIMITED));
    }
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++) {
        if (fact->kind == FACT_BREAKS && strcmp(fact->name, minimum) == 0)
            most = MIN(most, (int64_t)fact->position - 1);
        if (fact->kind == FACT_BREAKS && strcmp(fact->name, maximum) == 0)
            fewest = MAX(fewest, (int64_t)fact->position + 1);
    }
    return fewest <= most ? (struct count_range){(uint32_t)fewest, (uint32_t)most} : (struct count_range){1, 0};
}

void clause_family(struct compiler *c, const struct clause *clause, const json_t *schema, struct clause *family)
{
    static const char *const names[] = {"allOf", "anyOf", "oneOf", "if", "then", "else"};
    if (!clause_holds(clause, schema) || clause_holds(family, schema))
        return;
    clause_append(c, family, schema);
    clause_family(c, clause, reference_follow(c, schema), family);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const json_t *list = keyword(c, schema, names[i]);
        for (size_t j = 0; j < list_size(list); j++)
            clause_family(c, clause, list_item(list, j), family);
    }
    json_t *dependents = (json_t *)keyword(c, schema, "dependentSchemas");
    for (void *at = json_object_iter(dependents); at; at = json_object_iter_next(dependents, at))
        clause_family(c, clause, json_object_iter_value(at), family);
}
