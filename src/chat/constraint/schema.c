#include "chat/constraint/schema.h"

#include <string.h>
#include <xxhash.h>

#include "chat/constraint/compiler.h"

/* A rule that has been asked for. */
struct job {
    struct rule *rule;
    enum form form;
    const json_t **schemas;
    size_t count;
    const json_t *one_of; /* the first schema with a oneOf that it met */
    size_t branches;
    struct job *next, *next_in_bucket;
};

static bool holds(const struct clause *clause, const json_t *schema)
{
    for (size_t i = 0; i < clause->count; i++)
        if (clause->schemas[i] == schema)
            return true;
    return false;
}

void clause_append(struct compiler *c, struct clause *clause, const json_t *schema)
{
    if (!schema || holds(clause, schema))
        return;
    if (clause->count == MAX_CLAUSE)
        arena_fail(c->arena, "more than %d schemas apply to one value; use fewer allOf, anyOf and $ref", MAX_CLAUSE);
    else
        clause->schemas[clause->count++] = schema;
}

const json_t *compiler_own(struct compiler *c, json_t *schema)
{
    if (json_array_append_new(c->made, schema) == 0)
        return schema;
    arena_fail_for_memory(c->arena);
    return NULL;
}

const struct rule *compiler_rule(struct compiler *c, const struct clause *schemas, enum form form)
{
    const size_t bytes = schemas->count * sizeof(json_t *);
    struct job **bucket = &c->buckets[XXH3_64bits(schemas->schemas, bytes) % JOB_BUCKETS];
    for (const struct job *job = *bucket; job; job = job->next_in_bucket)
        if (job->form == form && job->count == schemas->count && memcmp(job->schemas, schemas->schemas, bytes) == 0)
            return job->rule;
    struct rule *rule = grammar_rule(c->grammar);
    const json_t **copy = ARENA_NEW(c->arena, const json_t *, schemas->count);
    struct job *job = ARENA_NEW(c->arena, struct job, 1);
    if (!job)
        return NULL;
    *job = (struct job){rule, form, memcpy(copy, schemas->schemas, bytes), schemas->count, .next_in_bucket = *bucket};
    *bucket = *c->end_of_jobs = job;
    c->end_of_jobs = &job->next;
    return rule;
}

/* Adds a schema with those that it brings along. False if that leaves no valid value. */
static bool include(struct compiler *c, struct clause *clause, const json_t *schema)
{
    if (!arena_spend(c->arena, 1 + clause->count) || json_is_false(schema))
        return false;
    if (!json_is_object(schema) || holds(clause, schema))
        return true;
    clause_append(c, clause, schema);
    keywords_check(c, schema);
    if (keyword(c, schema, "not") || !include(c, clause, keyword_follow_reference(c, schema)))
        return false;
    const json_t *parts = keyword(c, schema, "allOf");
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!include(c, clause, json_array_get(parts, i)))
            return false;
    return true;
}

/* Takes each branch of each choice in turn. Choice 2i is the anyOf of the clause's schema i, and 2i + 1 its oneOf. */
static void expand(struct compiler *c, struct job *job, struct clause *clause, size_t choice, bool exclusive)
{
    const json_t *branches = NULL;
    for (; !branches && choice < 2 * clause->count; choice++)
        branches = keyword(c, clause->schemas[choice / 2], choice % 2 ? "oneOf" : "anyOf");
    if (!branches) {
        shapes_add(c, clause, (struct target){job->rule, job->form, exclusive ? ++job->branches : 0});
        return;
    }
    const bool is_one_of = choice % 2 == 0;
    if (is_one_of && !job->one_of)
        job->one_of = clause->schemas[choice / 2 - 1];
    for (size_t i = 0, count = clause->count; i < json_array_size(branches) && !c->arena->failed; i++) {
        if (include(c, clause, json_array_get(branches, i)))
            expand(c, job, clause, choice, exclusive || is_one_of);
        clause->count = count;
    }
}

static void run(struct compiler *c, struct job *job)
{
    struct clause clause = {0};
    for (size_t i = 0; i < job->count; i++)
        if (!include(c, &clause, job->schemas[i]))
            return;
    expand(c, job, &clause, 0, false);
}

static const struct rule *compile(struct compiler *c, enum schema_use use)
{
    if (c->root && !json_is_object(c->root) && !json_is_boolean(c->root))
        arena_fail(c->arena, "a schema must be a JSON object");
    struct clause start = {0};
    clause_append(c, &start, c->root ? c->root : compiler_own(c, json_pack("{s:{}}", "properties")));
    if (use != SCHEMA_ANSWER)
        clause_append(c, &start, compiler_own(c, json_pack("{s:s}", "type", "object")));
    const struct rule *rule = compiler_rule(c, &start, use == SCHEMA_XML_ARGUMENTS ? FORM_PARAMETERS : FORM_JSON);
    for (struct job *job = c->first_job; job && !c->arena->failed; job = job->next)
        run(c, job);
    for (const struct job *job = c->first_job; job && !c->arena->failed; job = job->next)
        if (job->one_of && !branches_are_exclusive(c->arena, job->rule))
            keyword_report(c, job->one_of, "oneOf", "has branches that may overlap, which only anyOf allows");
    return rule;
}

const struct rule *schema_compile(struct grammar *grammar, const json_t *schema, enum schema_use use,
                                  const char *lenient_name)
{
    struct compiler c = {grammar, &grammar->arena, schema, lenient_name, use != SCHEMA_ANSWER, .made = json_array()};
    c.end_of_jobs = &c.first_job;
    const struct rule *rule = compile(&c, use);
    json_decref(c.made);
    return rule;
}
