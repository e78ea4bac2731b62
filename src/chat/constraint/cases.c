/* Takes each case of a clause's choices in turn, and drops those that a short look shows to be empty. */
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* The cases that are tried for one rule once something must fail, and for one look. */
#define RULE_FUEL 20000
#define LOOK_FUEL 1000

/* How far into arrays and objects a look goes. */
#define MAX_LEVELS 4

/* Setting up a clause, in the region's steps. */
#define STEPS_PER_CLAUSE 30

static void explore(struct search *s, struct clause *clause);

static bool is_look(const struct search *s)
{
    return !s->target.rule;
}

/* Whether the clause has a value of these types, with its open facts left aside. */
static bool is_plausible(const struct search *s, const struct clause *clause)
{
    struct compiler *c = s->c;
    const unsigned types = clause_types(c, clause);
    return types & (TYPE_NULL | TYPE_BOOLEAN) ||
           (types & TYPE_NUMBER && scalars_read_numbers(c, clause, &(struct number_rule){0})) ||
           (types & TYPE_ARRAY && arrays_may_exist(s, clause)) ||
           (types & TYPE_OBJECT && objects_may_exist(s, clause)) ||
           (types & TYPE_STRING && scalars_read_strings(c, clause, s->certain));
}

/* A known value needs no cases: it is checked against all that was asked for. */
static void offer_value(struct search *s, const json_t *value, const json_t *listed)
{
    const enum verdict verdict = validate(s->c, s->source, value, listed);
    if (is_look(s))
        s->done |= verdict != INVALID;
    else if (verdict == VALID || s->relaxed || (verdict == UNCERTAIN && s->c->lenient_name))
        shapes_add_value(s->c, value, s->target);
}

/* False if the clause lists no values. */
static bool offer_listed_values(struct search *s, const struct clause *clause)
{
    struct compiler *c = s->c;
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *constant = keyword(c, schema, "const");
        const json_t *list = constant ? NULL : keyword(c, schema, "enum");
        if (!constant && !list)
            continue;
        if (s->target.form == FORM_PARAMETERS) {
            keyword_report(c, schema, constant ? "const" : "enum", "must be inside a parameter");
            continue;
        }
        const unsigned types = clause_types(c, clause);
        for (size_t j = 0; j < (constant ? 1 : json_array_size(list)) && !s->done && region_spend(c->region, 1); j++) {
            const json_t *value = constant ? constant : json_array_get(list, j);
            if (type_of_value(value) & types)
                offer_value(s, value, list);
        }
        return true;
    }
    return false;
}

static void offer_constants(struct search *s, unsigned types)
{
    if (types & TYPE_NULL)
        offer_value(s, json_null(), NULL);
    if (types & TYPE_BOOLEAN) {
        offer_value(s, json_true(), NULL);
        offer_value(s, json_false(), NULL);
    }
}

static void finish(struct search *s, const struct clause *clause, unsigned types)
{
    struct compiler *c = s->c;
    if (is_look(s)) {
        s->done |= is_plausible(s, clause);
        return;
    }
    const struct shape *before = s->target.rule->shapes;
    for (size_t i = 0; i < clause->count; i++)
        keywords_check(c, clause->schemas[i], types);
    shapes_add_scalars(c, clause, types, s->target);
    if (types & TYPE_ARRAY)
        shapes_add_array(c, clause, s->target);
    if (types & TYPE_OBJECT)
        shapes_add_object(c, clause, s->relaxed, s->target);
    for (const struct shape *shape = s->target.rule->shapes; shape != before; shape = shape->next)
        s->shapes++;
    s->done |= s->shapes > MAX_ALTERNATIVES && c->cause.schema && !s->relaxed;
}

static void blame(struct search *s, const json_t *schema, const char *name)
{
    if (!is_look(s) && !s->c->cause.schema)
        s->c->cause = (struct place_of_keyword){schema, name};
}

/* Blames the keyword of the clause's schemas that gave this fact. */
static void blame_for(struct search *s, const struct clause *clause, struct fact fact)
{
    for (size_t i = 0; i < clause->count && !is_look(s); i++) {
        const json_t *schema = clause->schemas[i];
        if (fact.kind == FACT_FAILS && json_object_get(schema, "not") == fact.schema)
            blame(s, schema, "not");
        for (size_t j = 0; fact.name && j < COUNT_OF(dependency_keywords); j++)
            if (json_object_get(json_object_get(schema, dependency_keywords[j]), fact.name) == fact.schema)
                blame(s, schema, dependency_keywords[j]);
    }
}

static bool lists_values(struct compiler *c, const struct clause *clause)
{
    for (size_t i = 0; i < clause->count; i++)
        if (keyword(c, clause->schemas[i], "const") || keyword(c, clause->schemas[i], "enum"))
            return true;
    return false;
}

static void deny_other_branches(struct search *s, struct clause *clause, const json_t *schema, size_t chosen)
{
    const json_t *branches = keyword(s->c, schema, "oneOf");
    if (s->relaxed || s->certain || lists_values(s->c, clause))
        return;
    for (size_t i = 0; i < json_array_size(branches) && !s->done; i++) {
        if (i == chosen || cases_exclude(s, clause, json_array_get(branches, i)))
            continue;
        blame(s, schema, "oneOf");
        s->done |= clause->fact_count > MAX_FACTS / 2;
        clause_note(s->c, clause, (struct fact){FACT_FAILS, .schema = json_array_get(branches, i)});
    }
}

static void try_branches(struct search *s, struct clause *clause, struct fact fact)
{
    const json_t *branches = keyword(s->c, fact.schema, fact.kind == FACT_ONE_OF ? "oneOf" : "anyOf");
    const struct mark mark = clause->mark;
    for (size_t i = 0; i < json_array_size(branches) && !s->done && !s->c->region->failed; i++) {
        const bool possible = clause_include(s->c, clause, json_array_get(branches, i));
        if (possible && fact.kind == FACT_ONE_OF)
            deny_other_branches(s, clause, fact.schema, i);
        cases_try(s, clause, mark, possible);
    }
}

static void try_condition(struct search *s, struct clause *clause, const json_t *schema)
{
    struct compiler *c = s->c;
    const struct mark mark = clause->mark;
    const json_t *condition = keyword(c, schema, "if");
    blame(s, schema, "if");
    cases_try(s, clause, mark,
              clause_include(c, clause, condition) && clause_include(c, clause, keyword(c, schema, "then")));
    clause_note(c, clause, (struct fact){FACT_FAILS, .schema = condition});
    cases_try(s, clause, mark, clause_include(c, clause, keyword(c, schema, "else")));
}

static void try_dependency(struct search *s, struct clause *clause, struct fact fact)
{
    struct compiler *c = s->c;
    const struct mark mark = clause->mark;
    blame_for(s, clause, fact);
    const bool may_have = s->certain || members_may_have(c, clause, fact.name);
    clause_note(c, clause, (struct fact){FACT_ABSENT, .name = fact.name});
    cases_try(s, clause, mark, true);
    if (!may_have)
        return;
    clause->excluded |= TYPE_ANY & ~TYPE_OBJECT;
    clause_note(c, clause, (struct fact){FACT_PRESENT, .name = fact.name});
    for (size_t i = 0; i < list_size(fact.schema) && json_is_string(list_item(fact.schema, i)); i++)
        clause_note(c, clause, (struct fact){FACT_PRESENT, .name = json_string_value(list_item(fact.schema, i))});
    cases_try(s, clause, mark, clause_include(c, clause, fact.schema));
}

static void try_kinds(struct search *s, struct clause *clause, unsigned types)
{
    const struct mark mark = clause->mark;
    for (size_t i = 0; i < COUNT_OF(json_kinds); i++) {
        clause->excluded |= TYPE_ANY & ~json_kinds[i];
        cases_try(s, clause, mark, types & json_kinds[i]);
    }
}

static bool is_one_kind(unsigned types)
{
    return types == TYPE_NUMBER || !(types & (types - 1));
}

/* The open fact to decide next, or the number of facts. */
static size_t next_open(const struct search *s, const struct clause *clause)
{
    const enum fact_kind last = s->relaxed ? FACT_ONE_OF : s->certain ? FACT_DEPENDENCY : FACT_NEEDS;
    size_t next = clause->fact_count;
    for (size_t i = 0; i < clause->fact_count; i++)
        if (!clause->decided[i] && clause->facts[i].kind <= last &&
            (next == clause->fact_count || clause->facts[i].kind < clause->facts[next].kind))
            next = i;
    const bool only_needs = next < clause->fact_count && clause->facts[next].kind == FACT_NEEDS;
    return only_needs && objects_track_needs(s->c, clause) ? clause->fact_count : next;
}

static void decide(struct search *s, struct clause *clause, size_t index)
{
    const struct fact fact = clause->facts[index];
    clause->decided[index] = true;
    if (fact.kind == FACT_FAILS) {
        blame_for(s, clause, fact);
        negation_try(s, clause, fact.schema);
    } else if (fact.kind == FACT_DEPENDENCY || fact.kind == FACT_NEEDS) {
        try_dependency(s, clause, fact);
    } else if (fact.kind == FACT_IF) {
        try_condition(s, clause, fact.schema);
    } else {
        try_branches(s, clause, fact);
    }
    clause->decided[index] = false;
}

static void explore(struct search *s, struct clause *clause)
{
    if (offer_listed_values(s, clause))
        return;
    unsigned types = clause_types(s->c, clause);
    const struct mark mark = clause->mark;
    const size_t next = next_open(s, clause);
    const bool is_open = next < clause->fact_count;
    if (!is_open || clause->facts[next].kind == FACT_FAILS) {
        offer_constants(s, types);
        clause->excluded |= TYPE_NULL | TYPE_BOOLEAN;
        types &= ~clause->excluded;
    }
    if (types && !is_open)
        finish(s, clause, types);
    else if (types && clause->facts[next].kind == FACT_FAILS && !is_one_kind(types))
        try_kinds(s, clause, types);
    else if (types)
        decide(s, clause, next);
    clause->mark = mark;
}

bool cases_try(struct search *s, struct clause *clause, struct mark mark, bool possible)
{
    if (possible && (is_look(s) || (s->c->cause.schema && !s->relaxed)))
        s->done |= --*s->fuel < 0;
    possible = possible && !s->done && !s->c->region->failed && is_plausible(s, clause);
    if (possible)
        explore(s, clause);
    clause->mark = mark;
    return possible;
}

/* A look that gives up counts as having found something. */
static bool look(const struct search *parent, const struct clause *source, bool certain, int level)
{
    struct compiler *c = parent->c;
    int fuel = LOOK_FUEL;
    struct search s = {c, source, .level = level, .fuel = is_look(parent) ? parent->fuel : &fuel, .certain = certain};
    struct clause clause = {0};
    if (level > MAX_LEVELS || --*s.fuel < 0 || !region_spend(c->region, STEPS_PER_CLAUSE))
        return true;
    if (clause_unfold(c, &clause, source))
        explore(&s, &clause);
    return s.done;
}

bool cases_may_exist(const struct search *search, const struct clause *source)
{
    /* Few schemas contradict themselves, and those that do are found when depths are worked out. */
    if (source->count <= 1 && !source->fact_count)
        return !source->count || !json_is_false(source->schemas[0]);
    return look(search, source, search->certain, search->level + 1);
}

/* The clause's own choices are left out, which can only let more values in. */
bool cases_exclude(const struct search *search, const struct clause *clause, const json_t *schema)
{
    struct compiler *c = search->c;
    struct clause both = *clause, source = {0};
    memset(both.decided, true, sizeof both.decided);
    clause_append(c, &source, schema);
    int fuel = LOOK_FUEL;
    struct search s = {c, &source, .level = search->level, .fuel = is_look(search) ? search->fuel : &fuel,
                       .certain = true};
    if (region_spend(c->region, STEPS_PER_CLAUSE) && clause_include(c, &both, schema))
        explore(&s, &both);
    return !s.done && !c->region->failed;
}

bool cases_add(struct compiler *c, const struct clause *source, struct target target, bool relaxed)
{
    int fuel = RULE_FUEL;
    struct search s = {c, source, target, .fuel = &fuel, .relaxed = relaxed};
    struct clause clause = {0};
    if (!clause_unfold(c, &clause, source))
        return true;
    for (size_t i = 0; i < clause.count; i++)
        keywords_check(c, clause.schemas[i], clause_types(c, &clause));
    explore(&s, &clause);
    return !s.done;
}
