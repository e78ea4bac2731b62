/* What a constraint compiles to: rules, each a choice among shapes, which refer to other rules. All of it lies in one
 * region. Once that has failed, the functions here take and return NULL without harm. */
#pragma once

#include "chat/constraint/number.h"
#include "chat/constraint/text.h"

/* Of arrays and objects within one another. */
#define MAX_DEPTH 32
#define IMPOSSIBLE (MAX_DEPTH + 1)

/* The shapes of one rule. */
#define MAX_ALTERNATIVES 128

/* A reading remembers the members that it has written in 64 bits. */
#define MAX_TRACKED_MEMBERS 64

struct rule {
    struct shape *shapes;
    int depth;    /* the least nesting that a value needs, or IMPOSSIBLE */
    bool settled; /* its depth is final */
    struct rule *next_in_grammar;
};

struct literal {
    const char *text;
    size_t length;
    const struct rule *then; /* what follows, or NULL; in an object, the member's value */

    const json_t *value; /* what it stands for; only while compiling */
    uint32_t place;      /* of a member, in the schema's order */
    bool required;
};

/* Sorted by text, once the grammar is finished. */
struct literals {
    struct literal *items;
    uint32_t count;
};

struct array_rule {
    const struct rule **items; /* [positions + 1]: the last serves all further positions */
    uint32_t positions, fewest, most;
    bool unique;

    /* Of the further items, so many follow this rule instead. NULL if none have to. */
    const struct rule *wanted;
    uint32_t fewest_wanted, most_wanted;
};

/* The members that an object does not list, as far as their keys match the same patterns. */
struct other_members {
    const struct rule *key, *value;
    const struct rule *name; /* the key without the tag of an XML parameter */
    uint32_t listed;         /* how many such names belong to listed members */
    uint32_t supply;         /* at least so many are left; counted only if the object needs some */
    bool wanted;
    struct other_members *next;
};

/* The members that the schema lists come in its order, unless `any_order`. Others may follow the required ones. */
struct object_rule {
    struct literals members;
    const uint32_t *next_required; /* [count + 1]: the first such place from each place on, or count */
    uint64_t required;             /* a bit for each place, if there are few enough */
    const uint64_t *needs;         /* [count]: the places that must be written if this one is; or NULL */
    struct other_members *others;
    uint32_t fewest, most;
    bool wants_other; /* one of the others that are `wanted` must be written */
    bool any_order;
    bool bare; /* no braces, commas, colons or space, as in a tool's XML parameters */
};

enum shape_kind { SHAPE_LITERALS, SHAPE_PAIR, SHAPE_NUMBER, SHAPE_TEXT, SHAPE_ARRAY, SHAPE_OBJECT };

struct shape {
    enum shape_kind kind;
    int depth;
    struct shape *next;
    union {
        struct literals literals;
        const struct rule *pair[2];
        struct number_rule number;
        struct text_rule text;
        struct array_rule array;
        struct object_rule object;
    };
};

/* Start from {0}, and free the region. */
struct grammar {
    struct region region;
    struct rule *rules;
};

/* A rule that allows nothing yet. */
struct rule *grammar_rule(struct grammar *grammar);

/* Each adds a copy to the rule, and returns the rule. */
struct rule *grammar_add(struct grammar *grammar, struct rule *rule, const struct shape *shape);
struct rule *grammar_add_literal(struct grammar *grammar, struct rule *rule, const char *text, const struct rule *then);

struct rule *grammar_literal(struct grammar *grammar, const char *text, const struct rule *then);
struct rule *grammar_pair(struct grammar *grammar, const struct rule *first, const struct rule *second);

/* Works out the depths of the rules that were made after `older`, while the schema's values are still there. */
void grammar_settle(struct grammar *grammar, const struct rule *older);

/* Makes the rules ready for a matcher. A literal's `then` is not counted in its depth: the caller checks those. */
bool grammar_finish(struct grammar *grammar);
