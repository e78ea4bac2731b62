/* JSON numbers within bounds, read a byte at a time. A byte is taken only if some allowed number begins that way. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Converting a number to decimals or back, in a region's steps. */
#define STEPS_PER_NUMBER 500

/* A decimal in units of 10^-18, which holds every 64-bit integer. */
typedef __int128 decimal;

/* A number that is not written, alone or with its multiples. */
struct number_ban {
    double value;
    bool multiples;
    decimal factor; /* the value as a decimal, if `multiples` */
    const struct number_ban *next;
};

struct number_rule {
    decimal low, high; /* inclusive */
    decimal step;      /* every number is a multiple of it */
    const struct number_ban *bans;
    uint32_t ban_count;
    bool bounded; /* then no exponent is written */
};

struct number_rule number_rule(bool integer);
void number_raise_minimum(struct number_rule *rule, const json_t *bound, bool exclusive);
void number_lower_maximum(struct number_rule *rule, const json_t *bound, bool exclusive);
void number_ban(struct number_rule *rule, struct number_ban *ban);

/* Multiples are those of the decimal that the schema's author wrote, so 19.99 is one of 0.01. */
bool number_is_factor(const json_t *factor);
void number_require_multiple(struct number_rule *rule, const json_t *factor);

bool number_is_possible(const struct number_rule *rule);
bool number_admits(const struct number_rule *rule, const json_t *value);

/* There are at least this many different numbers. Counting stops at `enough`. */
uint32_t number_variety(const struct number_rule *rule, uint32_t enough);

/* Start from {0}. */
struct number_cursor {
    uint64_t whole, fraction;
    uint8_t phase, digits; /* of the fraction or the exponent */
    bool negative;
};

/* After false the cursor is spoilt. */
bool number_feed(const struct number_rule *rule, struct number_cursor *cursor, int byte);
bool number_may_end(const struct number_rule *rule, const struct number_cursor *cursor);
