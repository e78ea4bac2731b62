/* Strings of a given length and pattern, read a byte at a time: as JSON, or raw as in a tool's XML parameter. A byte is
 * taken only if some allowed string begins that way, even in the middle of a character or an escape. */
#pragma once

#include "chat/constraint/automaton.h"
#include "chat/tags.h"

struct text_rule {
    uint32_t shortest, longest;        /* in characters */
    const struct automaton *automaton; /* or NULL */
    bool raw;                          /* without quotes and escapes, and never holding PARAMETER_CLOSE */

    /* [shortest + 1][states]: the fewest characters, but no fewer than the row's number, that lead to acceptance */
    const uint32_t *distances;
};

/* Fills in the distances. False if no string fits the rule. */
bool text_prepare(struct text_rule *rule, struct region *region);

bool text_admits(const struct text_rule *rule, const char *text, size_t length);

/* There are at least this many different strings without control characters. Counting stops at `enough`. */
uint32_t text_variety(const struct text_rule *rule, struct region *region, uint32_t enough);

/* Start from {0}. */
struct text_cursor {
    uint32_t length;
    uint32_t bits;  /* of an unfinished character */
    uint16_t state; /* of the automaton */
    uint16_t high;  /* the surrogate that awaits its partner */
    uint8_t phase, size, missing;
    uint8_t closing; /* how much of PARAMETER_CLOSE the text ends with */
};

/* After false the cursor is spoilt. */
bool text_feed(const struct text_rule *rule, struct text_cursor *cursor, int byte);
bool text_may_end(const struct text_rule *rule, const struct text_cursor *cursor);

/* Whether the last byte was the backslash that opens an escape. */
bool text_is_escaping(const struct text_cursor *cursor);
