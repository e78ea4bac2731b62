#include "chat/constraint/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"

#define PLACES 18
#define ONE ((decimal)1000000000000000000)
#define LARGEST (INT64_MAX * ONE)
#define EXPONENT_DIGITS 2

/* From here on a reader may round a fraction across a whole number, so none is written. */
#define WHOLE_FROM 1000000000000000

enum phase { START, SIGNED, WHOLE, FRACTION, EXPONENT_SIGN, EXPONENT };

struct number_rule number_rule(bool integer)
{
    return (struct number_rule){-LARGEST, LARGEST, .step = integer ? ONE : 1};
}

/* Rounds up what the schema's author wrote, 0.1, and not the double nearest to it, which is larger. */
static decimal round_up(double value)
{
    if (fabs(value) >= WHOLE_FROM)
        return (decimal)fmax(-1e19, fmin(ceil(value), 1e19)) * ONE;
    char text[32], *at = text;
    const int digits = numbers_shortest_digits(value);
    snprintf(text, sizeof text, "%.*e", digits - 1, fabs(value));
    decimal size = 0;
    for (; *at != 'e'; at++)
        if (*at != '.')
            size = size * 10 + (*at - '0');
    long shift = strtol(at + 1, NULL, 10) - (digits - 1) + PLACES;
    for (; shift > 0; shift--)
        size *= 10;
    for (; shift < 0; shift++)
        size = (size + (value > 0 ? 9 : 0)) / 10;
    return value < 0 ? -size : size;
}

/* The least decimal that reads as `sign * bound` or more; or only as more, if exclusive. */
static decimal least_from(const json_t *bound, int sign, bool exclusive)
{
    const double value = sign * json_number_value(bound);
    if (json_is_integer(bound) && fabs(value) >= WHOLE_FROM)
        return (sign * (decimal)json_integer_value(bound) + exclusive) * ONE;
    return round_up(exclusive ? nextafter(value, INFINITY) : value);
}

void number_raise_minimum(struct number_rule *rule, const json_t *bound, bool exclusive)
{
    const decimal low = least_from(bound, 1, exclusive);
    rule->low = MAX(rule->low, low);
    rule->bounded = true;
}

void number_lower_maximum(struct number_rule *rule, const json_t *bound, bool exclusive)
{
    const decimal high = -least_from(bound, -1, exclusive);
    rule->high = MIN(rule->high, high);
    rule->bounded = true;
}

void number_require_multiple(struct number_rule *rule, int64_t factor)
{
    const decimal old = MAX(rule->step / ONE, 1);
    decimal divisor = old;
    for (decimal other = factor; other;) {
        const decimal rest = divisor % other;
        divisor = other;
        other = rest;
    }
    /* Beyond the largest number, only zero is a multiple of any step. */
    rule->step = MIN(old / divisor * factor, (decimal)INT64_MAX + 1) * ONE;
    rule->bounded = true;
}

/* Whether a number of this sign is allowed whose size is at least `from`, and less than `from + span`. */
static bool reaches(const struct number_rule *rule, bool negative, decimal from, decimal span)
{
    const decimal least = negative ? MAX(-rule->high, 1) : rule->low, most = negative ? -rule->low : rule->high;
    const decimal first = MAX(from, least), last = MIN(from + span - 1, most);
    return first <= last && (rule->step == 1 || ROUND_UP(first, rule->step) <= last);
}

bool number_is_possible(const struct number_rule *rule)
{
    return reaches(rule, false, 0, LARGEST + 1) || reaches(rule, true, 0, LARGEST + 1);
}

bool number_admits(const struct number_rule *rule, const json_t *value)
{
    const decimal above = least_from(value, 1, false), below = -least_from(value, -1, false);
    if (rule->step > 1 && (above != below || above % rule->step))
        return false;
    return !rule->bounded || (below >= rule->low && above <= rule->high);
}

static bool feed_whole(const struct number_rule *rule, struct number_cursor *cursor, int digit)
{
    const decimal whole = (decimal)cursor->whole * 10 + digit;
    if ((cursor->phase == WHOLE && cursor->whole == 0) || whole > INT64_MAX)
        return false;
    cursor->phase = WHOLE;
    cursor->whole = (uint64_t)whole;
    if (whole == 0)
        return reaches(rule, cursor->negative, 0, ONE);
    for (decimal span = ONE; whole * span <= LARGEST; span *= 10)
        if (reaches(rule, cursor->negative, whole * span, span))
            return true;
    return false;
}

static decimal size_of(const struct number_cursor *cursor)
{
    return cursor->whole * ONE + cursor->fraction;
}

static bool feed_fraction(const struct number_rule *rule, struct number_cursor *cursor, int digit)
{
    if (++cursor->digits > PLACES)
        return false;
    uint64_t place = 1;
    for (int i = cursor->digits; i < PLACES; i++)
        place *= 10;
    cursor->fraction += (uint64_t)digit * place;
    return reaches(rule, cursor->negative, size_of(cursor), place);
}

static bool feed_digit(const struct number_rule *rule, struct number_cursor *cursor, int digit)
{
    if (cursor->phase <= WHOLE)
        return feed_whole(rule, cursor, digit);
    if (cursor->phase == FRACTION)
        return feed_fraction(rule, cursor, digit);
    cursor->phase = EXPONENT;
    return ++cursor->digits <= EXPONENT_DIGITS;
}

bool number_feed(const struct number_rule *rule, struct number_cursor *cursor, int byte)
{
    if (byte >= '0' && byte <= '9')
        return feed_digit(rule, cursor, byte - '0');
    if (byte == '-' && cursor->phase == START) {
        *cursor = (struct number_cursor){.phase = SIGNED, .negative = true};
        return reaches(rule, true, 0, LARGEST + 1);
    }
    if (byte == '.' && cursor->phase == WHOLE) {
        cursor->phase = FRACTION;
        return rule->step == 1 && cursor->whole < WHOLE_FROM && reaches(rule, cursor->negative, size_of(cursor), ONE);
    }
    if ((byte == 'e' || byte == 'E') && cursor->phase <= FRACTION && number_may_end(rule, cursor)) {
        cursor->phase = EXPONENT_SIGN;
        cursor->digits = 0;
        return rule->step == 1 && !rule->bounded;
    }
    if ((byte == '-' || byte == '+') && cursor->phase == EXPONENT_SIGN) {
        cursor->phase = EXPONENT;
        return true;
    }
    return false;
}

bool number_may_end(const struct number_rule *rule, const struct number_cursor *cursor)
{
    return (cursor->phase == WHOLE || cursor->digits) && reaches(rule, cursor->negative, size_of(cursor), 1);
}
