/* Parses the regular expressions of JSON Schema (ECMA-262), as far as a finite automaton can follow them. */
#pragma once

#include <stdint.h>

#include "chat/constraint/region.h"

#define LAST_CHARACTER 0x10FFFF
#define UNLIMITED UINT32_MAX

/* Code points from `first` to `last`, in a list. */
struct span {
    uint32_t first, last;
    const struct span *next;
};

enum expression_kind {
    EXPRESSION_SET,
    EXPRESSION_SERIES,
    EXPRESSION_CHOICE,
    EXPRESSION_REPEAT,
    EXPRESSION_START,
    EXPRESSION_END,
};

struct expression {
    enum expression_kind kind;
    const struct span *spans; /* of a set */
    bool negated;
    uint32_t least, most;        /* of a repeat */
    struct expression *children; /* the last first */
    struct expression *sibling;
};

/* A string must contain a match of the expression; or must not, if it is forbidden. */
struct condition {
    const struct expression *expression;
    bool forbidden;
    bool or_next; /* it is enough that the next condition is met */
    const struct condition *next;
};

/* Puts the conditions for a string that matches the pattern, or that does not if `negated`, before those in the list:
 * one for the pattern, and one for each lookahead that follows its opening ^. Returns NULL, or else what stands in the
 * way, and then leaves the list alone. */
const char *pattern_parse(struct region *region, const char *text, bool negated, const struct condition **conditions);
