/* What the files that compile a schema share. A value has to satisfy several schemas at once: those of allOf and $ref,
 * and one branch of each anyOf and oneOf. Each such combination is a clause, and yields a shape for each type. */
#pragma once

#include "chat/constraint/schema.h"
#include "chat/json_types.h"

#define MAX_CLAUSE 64
#define MAX_WARNINGS 8
#define JOB_BUCKETS 4096

struct clause {
    const json_t *schemas[MAX_CLAUSE];
    size_t count;
};

/* How a value is written. */
enum form {
    FORM_JSON,
    FORM_RAW,        /* as JSON, except that a string is its bare text */
    FORM_PARAMETERS, /* an object, as XML tags around raw values */
};

struct compiler {
    struct grammar *grammar;
    struct arena *arena;
    const json_t *root;
    const char *lenient_name;
    bool any_order;

    json_t *made; /* the schemas that the compiler made up */
    struct job *buckets[JOB_BUCKETS], *first_job, **end_of_jobs;

    struct {
        const json_t *schema;
        const char *keyword;
    } warned[MAX_WARNINGS];
    size_t warnings;
};

/* schema.c */

/* Adds a schema, unless it is NULL or already there. */
void clause_append(struct compiler *c, struct clause *clause, const json_t *schema);

/* The rule for values that satisfy all of these schemas. It is filled in later, so schemas may be recursive. */
const struct rule *compiler_rule(struct compiler *c, const struct clause *schemas, enum form form);

/* Takes over the reference, until the compiler ends. */
const json_t *compiler_own(struct compiler *c, json_t *schema);

/* keywords.c */

unsigned types_of_schema(struct compiler *c, const json_t *schema);

/* NULL if it is absent or malformed, or if the arena has failed. */
const json_t *keyword(struct compiler *c, const json_t *schema, const char *name);

/* A count, such as minLength, capped at UNLIMITED. */
uint32_t keyword_count(struct compiler *c, const json_t *schema, const char *name, uint32_t absent);

/* Reports each keyword that is unknown or malformed. */
void keywords_check(struct compiler *c, const json_t *schema);

/* Fails the arena or warns, with the keyword's path. */
__attribute__((format(printf, 4, 5))) void keyword_report(struct compiler *c, const json_t *schema, const char *name,
                                                          const char *format, ...);

/* What the schema's $ref points to, or NULL. */
const json_t *keyword_follow_reference(struct compiler *c, const json_t *schema);

/* scalars.c and containers.c: each adds to the rule the shape that the clause allows, if it allows any. */

struct target {
    struct rule *rule;
    enum form form;
    size_t branch;
};

void shapes_add(struct compiler *c, const struct clause *clause, struct target target);
void shapes_add_array(struct compiler *c, const struct clause *clause, struct target target);
void shapes_add_object(struct compiler *c, const struct clause *clause, struct target target);

/* The value as a model would write it in JSON. */
const char *shapes_spell(struct compiler *c, const json_t *value);

/* As json_equal, but 1 equals 1.0. */
bool values_equal(struct arena *arena, const json_t *a, const json_t *b);

/* overlap.c */

/* Whether it is certain that nothing written for one branch of a oneOf is valid under another. */
bool branches_are_exclusive(struct arena *arena, const struct rule *rule);
