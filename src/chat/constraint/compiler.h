/* What the files that compile a schema share. A value has to satisfy several schemas at once, and to fail others: those
 * of `not`, and the other branches of a oneOf. Once every choice has been made, and a way to fail each of the others
 * has been picked, what remains is a clause of plain demands, which yields a shape for each type.
 *
 * What cannot be enforced is reported, and then counts as met, in a schema that must fail as in one that must hold. So
 * leaving a keyword out only ever widens a lenient tool's schema. */
#pragma once

#include "chat/constraint/schema.h"
#include "chat/json_types.h"

#define MAX_CLAUSE 64
#define MAX_FACTS 160
#define MAX_WARNINGS 8
#define JOB_BUCKETS 4096

enum fact_kind {
    /* These are open until one of their cases has been taken, in this order. */
    FACT_ANY_OF,     /* of the schema */
    FACT_ONE_OF,     /* of the schema */
    FACT_IF,         /* of the schema */
    FACT_DEPENDENCY, /* if there is a member `name`, the object satisfies the schema */
    FACT_FAILS,      /* the value is not valid under the schema */
    FACT_NEEDS,      /* if there is a member `name`, there are also those that `schema` lists */

    FACT_BREAKS,     /* it breaks the schema's bound or factor `name`, or such a count of `position` */
    FACT_UNLISTED,   /* it is not a value of the schema's enum or const, as `name` says */
    FACT_FRACTION,   /* it is not a whole number */
    FACT_MATCHES,    /* it matches the pattern `name`, which the schema gave */
    FACT_MISMATCHES, /* it does not */
    FACT_UNNAMED,    /* it is not the name of one of the schema's properties */
    FACT_ABSENT,     /* it has no member `name` */
    FACT_PRESENT,    /* it has one, which fails the schema if there is one */
    FACT_ODD_MEMBER, /* an unlisted member fails the schema's pattern property `name`, or its additionalProperties */
    FACT_ITEM_FAILS, /* the item at `position` fails the schema */
    FACT_ODD_ITEM,   /* some item from `position` on does */
    FACT_ALL_FAIL,   /* every item does */
};

/* Without padding, since facts are compared and hashed as bytes. */
struct fact {
    enum fact_kind kind;
    uint32_t position;
    const json_t *schema;
    const char *name;
};

/* How much a clause holds, to return to after one case. */
struct mark {
    size_t count, fact_count;
    unsigned excluded; /* types */
};

/* Start from {0}. */
struct clause {
    const json_t *schemas[MAX_CLAUSE];
    struct fact facts[MAX_FACTS];
    bool decided[MAX_FACTS];
    union {
        struct mark mark;
        struct {
            size_t count, fact_count;
            unsigned excluded;
        };
    };
};

/* How a value is written. */
enum form {
    FORM_JSON,
    FORM_RAW,        /* as JSON, except that a string is its bare text */
    FORM_PARAMETERS, /* an object, as XML tags around raw values */
};

struct place_of_keyword {
    const json_t *schema;
    const char *keyword;
};

struct compiler {
    struct grammar *grammar;
    struct region *region;
    const json_t *root;
    const char *lenient_name;
    bool any_order;
    int draft; /* that $schema names, as 4 or 2019; or 0 */

    json_t *made;                   /* the values that the compiler made up */
    json_t *required, *targets;     /* by a schema's address: its required names, and what its $ref points to */
    json_t *bases, *named;          /* the base URI by a schema's address, and schemas by their URI */
    struct known_text *known_texts; /* the rules for strings so far */
    struct count_check *checks;
    struct job *buckets[JOB_BUCKETS], *first_job, **end_of_jobs;

    struct place_of_keyword cause; /* the keyword that has made the current rule's cases multiply */
    struct place_of_keyword warned[MAX_WARNINGS];
    size_t warnings;
};

/* schema.c */

/* The rule for values that satisfy the clause. It is filled in later, so schemas may be recursive. */
const struct rule *compiler_rule(struct compiler *c, const struct clause *clause, enum form form);

/* Each takes over the reference until the compiler ends, and returns the value. */
const json_t *compiler_own(struct compiler *c, json_t *value);
const json_t *compiler_remember(struct compiler *c, json_t *table, const json_t *schema, json_t *value);
const json_t *compiler_recall(const json_t *table, const json_t *schema);

/* Has the schema's uniqueItems reported at the end, if the rule's newest shape cannot be shown to have enough items. */
void compiler_check_count(struct compiler *c, const json_t *schema, struct rule *rule);

/* keywords.c */

/* Older drafts have one keyword for both of the newer two. */
extern const char *const dependency_keywords[3];

/* NULL if it is absent or malformed, or if the region has failed. */
const json_t *keyword(struct compiler *c, const json_t *schema, const char *name);

/* A count, such as minLength, capped at UNLIMITED. */
uint32_t keyword_count(struct compiler *c, const json_t *schema, const char *name, uint32_t absent);

/* These know draft 3's spellings too: of type, multipleOf, allOf and required. */
unsigned types_of_schema(struct compiler *c, const json_t *schema);
const json_t *keyword_factor(struct compiler *c, const json_t *schema);
const json_t *keyword_parts(struct compiler *c, const json_t *schema);
const json_t *keyword_required(struct compiler *c, const json_t *schema);

/* Anything but an array counts as a list of one, and NULL as an empty one. */
size_t list_size(const json_t *list);
const json_t *list_item(const json_t *list, size_t index);

/* Reports each keyword for these types that is malformed or leads nowhere. True if there is none. */
bool keywords_check(struct compiler *c, const json_t *schema, unsigned types);

/* Fails the region or warns, with the keyword's path. */
__attribute__((format(printf, 4, 5))) void keyword_report(struct compiler *c, const json_t *schema, const char *name,
                                                          const char *format, ...);

/* references.c */

/* What the schema's $ref points to. NULL if it has none, or after a report. */
const json_t *reference_follow(struct compiler *c, const json_t *schema);

/* clause.c */

/* Each adds one thing, unless it is NULL or already there. */
void clause_append(struct compiler *c, struct clause *clause, const json_t *schema);
void clause_note(struct compiler *c, struct clause *clause, struct fact fact);

/* Adds a schema with all that it brings along. False if that plainly leaves no valid value. */
bool clause_include(struct compiler *c, struct clause *clause, const json_t *schema);

/* Includes what was only appended to `source` in an empty clause. */
bool clause_unfold(struct compiler *c, struct clause *clause, const struct clause *source);

bool clause_holds(const struct clause *clause, const json_t *schema);
bool clause_has_fact(const struct clause *clause, struct fact fact);
unsigned clause_types(struct compiler *c, const struct clause *clause);

/* The range that keywords such as minItems and maxItems leave, whether they hold or are broken. */
struct count_range {
    uint32_t fewest, most;
};
struct count_range clause_counts(struct compiler *c, const struct clause *clause, const char *minimum,
                                 const char *maximum);

/* The schemas in the clause that `schema` applies to the same value, itself among them. */
void clause_family(struct compiler *c, const struct clause *clause, const json_t *schema, struct clause *family);

/* cases.c and negation.c */

struct target {
    struct rule *rule;
    enum form form;
};

/* A walk through the cases of one clause. It either adds their shapes to a rule, or only looks for one. */
struct search {
    struct compiler *c;
    const struct clause *source; /* as it was asked for */
    struct target target;        /* without a rule, if it only looks */
    int level;                   /* of looks within looks */
    int *fuel;                   /* cases left to try, shared with its looks */
    bool certain;                /* it is to find nothing only if nothing is valid, written or not */
    bool relaxed;                /* it skips all choices but anyOf, and takes a oneOf for one */
    bool done;                   /* it has found one, or has given up */
    size_t shapes;
};

/* False if there are too many cases. */
bool cases_add(struct compiler *c, const struct clause *source, struct target target, bool relaxed);

/* Goes on with what was added to the clause since `mark`, if `possible`, and takes that back. Returns whether the case
 * was worth going on with. */
bool cases_try(struct search *search, struct clause *clause, struct mark mark, bool possible);

/* Whether a value may fit an appended clause, as far as a short look tells. */
bool cases_may_exist(const struct search *search, const struct clause *source);

/* Whether no value of the clause can be valid under the schema. */
bool cases_exclude(const struct search *search, const struct clause *clause, const json_t *schema);

/* Tries each way for the clause's values, which are all of one kind, to fail the schema. */
void negation_try(struct search *search, struct clause *clause, const json_t *schema);

/* validation.c */

/* In the order in which `and` is a minimum. */
enum verdict { INVALID, UNCERTAIN, VALID };

/* `listed` is an enum that the value is known to come from, or NULL. */
enum verdict validate(struct compiler *c, const struct clause *source, const json_t *value, const json_t *listed);
enum verdict validate_name(struct compiler *c, const struct clause *source, const char *name);

/* scalars.c, arrays.c and objects.c. Each shapes_add function adds the shape that the clause allows, if it allows any.
 */

/* False if no value fits. With `outline`, a format stands for all that it may mean. */
bool scalars_read_numbers(struct compiler *c, const struct clause *clause, struct number_rule *rule);
const struct text_rule *scalars_read_strings(struct compiler *c, const struct clause *clause, bool outline);

/* UNCERTAIN after a report on the schema's keyword. */
enum verdict scalars_match(struct compiler *c, const json_t *schema, const char *pattern, const char *text);

/* The value as a model would write it in JSON. */
const char *shapes_spell(struct compiler *c, const json_t *value);

void shapes_add_value(struct compiler *c, const json_t *value, struct target target);
void shapes_add_scalars(struct compiler *c, const struct clause *clause, unsigned types, struct target target);
void shapes_add_array(struct compiler *c, const struct clause *clause, struct target target);
void shapes_add_object(struct compiler *c, const struct clause *clause, bool relaxed, struct target target);

/* The schemas of an array's first items, and in `rest` that of the others. */
const json_t *arrays_leading_items(struct compiler *c, const json_t *schema, const json_t **rest);

bool arrays_may_exist(const struct search *search, const struct clause *clause);

/* members.c */

/* An object of the names that the clause mentions, in order, each with whether it is required. The caller frees it. */
json_t *members_list(struct compiler *c, const struct clause *clause);
json_t *members_required(struct compiler *c, const struct clause *clause);

/* Appends what one schema says about the value of a member. False if a pattern cannot be read. */
bool members_apply(struct compiler *c, const json_t *schema, const char *name, struct clause *value);

/* Appends all that the clause says about it. Without a name, it is unlisted, and `key` says what patterns it matches.
 */
void members_describe(struct compiler *c, const struct clause *clause, const char *name, const struct clause *key,
                      struct clause *value);

/* Adds what a member needs to meet a FACT_ODD_MEMBER. */
void members_make_odd(struct compiler *c, struct fact fact, struct clause *key, struct clause *value);

/* Whether members are written that match none of the clause's names and patterns. */
bool members_are_open(struct compiler *c, const struct clause *clause);

/* Whether a member of this name can be written without being asked for. */
bool members_may_have(struct compiler *c, const struct clause *clause, const char *name);

/* Whether the matcher can follow the clause's FACT_NEEDS, so that they need no cases. */
bool objects_track_needs(struct compiler *c, const struct clause *clause);

bool objects_may_exist(const struct search *search, const struct clause *clause);
