#include "chat/constraint/schema.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* A rule that has been asked for. */
struct job {
    struct target target;
    struct mark mark;
    const json_t **schemas;
    struct fact *facts;
    struct place_of_keyword cause;
    struct job *next, *next_in_bucket;
};

struct count_check {
    const json_t *schema;
    struct shape *shape;
    struct count_check *next;
};

const json_t *compiler_own(struct compiler *c, json_t *value)
{
    if (json_array_append_new(c->made, value) == 0)
        return value;
    region_fail_for_memory(c->region);
    return NULL;
}

const json_t *compiler_remember(struct compiler *c, json_t *table, const json_t *schema, json_t *value)
{
    if (json_object_setn_new_nocheck(table, (const char *)&schema, sizeof(json_t *), value) == 0)
        return value;
    region_fail_for_memory(c->region);
    return NULL;
}

const json_t *compiler_recall(const json_t *table, const json_t *schema)
{
    return json_object_getn(table, (const char *)&schema, sizeof(json_t *));
}

static bool is_for(const struct job *job, const struct clause *clause, enum form form)
{
    return job->target.form == form && job->mark.excluded == clause->excluded && job->mark.count == clause->count &&
           job->mark.fact_count == clause->fact_count &&
           memcmp(job->schemas, clause->schemas, clause->count * sizeof(json_t *)) == 0 &&
           memcmp(job->facts, clause->facts, clause->fact_count * sizeof *job->facts) == 0;
}

const struct rule *compiler_rule(struct compiler *c, const struct clause *clause, enum form form)
{
    const size_t schema_bytes = clause->count * sizeof(json_t *), fact_bytes = clause->fact_count * sizeof(struct fact);
    const uint64_t hash = XXH3_64bits_withSeed(clause->facts, fact_bytes, XXH3_64bits(clause->schemas, schema_bytes));
    struct job **bucket = &c->buckets[hash % JOB_BUCKETS];
    for (const struct job *job = *bucket; job; job = job->next_in_bucket)
        if (is_for(job, clause, form))
            return job->target.rule;
    struct rule *rule = grammar_rule(c->grammar);
    const json_t **schemas = REGION_NEW(c->region, const json_t *, clause->count);
    struct fact *facts = REGION_NEW(c->region, struct fact, clause->fact_count);
    struct job *job = REGION_NEW(c->region, struct job, 1);
    if (!job)
        return NULL;
    memcpy(schemas, clause->schemas, schema_bytes);
    memcpy(facts, clause->facts, fact_bytes);
    *job = (struct job){{rule, form}, clause->mark, schemas, facts, .next_in_bucket = *bucket};
    if (clause->fact_count)
        job->cause = c->cause;
    *bucket = *c->end_of_jobs = job;
    c->end_of_jobs = &job->next;
    return rule;
}

void compiler_check_count(struct compiler *c, const json_t *schema, struct rule *rule)
{
    struct count_check *check = REGION_NEW(c->region, struct count_check, 1);
    if (check) {
        *check = (struct count_check){schema, rule->shapes, c->checks};
        c->checks = check;
    }
}

static void run(struct compiler *c, const struct job *job)
{
    struct clause source = {.mark = job->mark};
    memcpy(source.schemas, job->schemas, source.count * sizeof(json_t *));
    memcpy(source.facts, job->facts, source.fact_count * sizeof *job->facts);
    c->cause = job->cause;
    if (cases_add(c, &source, job->target, false))
        return;
    keyword_report(c, c->cause.schema, c->cause.keyword, "leaves too many cases to tell apart");
    job->target.rule->shapes = NULL;
    cases_add(c, &source, job->target, true);
}

/* Too few different items may only be too few that could be counted, so the array is not just left out. */
static bool check_counts(struct compiler *c)
{
    bool passed = true;
    for (const struct count_check *check = c->checks; check && !c->region->failed; check = check->next) {
        struct array_rule *array = &check->shape->array;
        if (check->shape->depth < IMPOSSIBLE || array->items[0]->depth == IMPOSSIBLE)
            continue;
        keyword_report(c, check->schema, "uniqueItems", "needs more different items than are known to exist");
        array->unique = passed = false;
    }
    return passed;
}

static const struct rule *compile(struct compiler *c, enum schema_use use)
{
    if (c->root && !json_is_object(c->root) && !json_is_boolean(c->root))
        region_fail(c->region, "a schema must be a JSON object");
    const struct rule *older = c->grammar->rules;
    struct clause start = {.excluded = use == SCHEMA_ANSWER ? 0 : TYPE_ANY & ~TYPE_OBJECT};
    clause_append(c, &start, c->root ? c->root : compiler_own(c, json_pack("{s:b}", "additionalProperties", false)));
    const struct rule *rule = compiler_rule(c, &start, use == SCHEMA_XML_ARGUMENTS ? FORM_PARAMETERS : FORM_JSON);
    for (const struct job *job = c->first_job; job && !c->region->failed; job = job->next)
        run(c, job);
    grammar_settle(c->grammar, older);
    if (!check_counts(c))
        grammar_settle(c->grammar, older);
    return rule;
}

/* As in "http://json-schema.org/draft-04/schema#" and "https://json-schema.org/draft/2020-12/schema". */
static int draft_of(const json_t *schema)
{
    const char *uri = json_string_value(json_object_get(schema, "$schema"));
    const char *word = uri ? strstr(uri, "/draft") : NULL;
    return word && word[strlen("/draft")] ? (int)strtol(word + strlen("/draft-"), NULL, 10) : 0;
}

const struct rule *schema_compile(struct grammar *grammar, const json_t *schema, enum schema_use use,
                                  const char *lenient_name)
{
    struct compiler c = {grammar,          &grammar->region,    schema, lenient_name, use != SCHEMA_ANSWER,
                         draft_of(schema), .made = json_array()};
    json_t **const tables[] = {&c.required, &c.targets, &c.bases, &c.named};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        *tables[i] = (json_t *)compiler_own(&c, json_object());
    c.end_of_jobs = &c.first_job;
    const struct rule *rule = compile(&c, use);
    json_decref(c.made);
    return rule;
}
