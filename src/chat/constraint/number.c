#include "chat/constraint/number.h"

#include <inttypes.h>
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

/* How far from a multiple a number may seem to a reader that computes in doubles. pydantic allows this much. */
#define MULTIPLE_TOLERANCE 1e-9

/* Below this, rounding stays within that tolerance. */
#define PRECISE_BELOW 1000000

/* A search for a number that suits such a reader gives up on a step size after this many in a row. */
#define SEARCH_TRIES 24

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

void number_ban(struct number_rule *rule, struct number_ban *ban)
{
    ban->factor = ban->multiples ? round_up(ban->value) : 0;
    ban->next = rule->bans;
    rule->bans = ban;
    rule->ban_count++;
    rule->bounded = true;
}

bool number_is_factor(const json_t *factor)
{
    const double value = json_number_value(factor);
    return value > 0 && value <= WHOLE_FROM && round_up(value) == -round_up(-value);
}

/* Beyond the largest number, only zero is a multiple of any step. */
static decimal common_multiple(decimal a, decimal b)
{
    decimal divisor = a;
    for (decimal other = b; other;) {
        const decimal rest = divisor % other;
        divisor = other;
        other = rest;
    }
    return a / divisor > LARGEST / b ? LARGEST + ONE : a / divisor * b;
}

void number_require_multiple(struct number_rule *rule, const json_t *factor)
{
    rule->step = common_multiple(rule->step, round_up(json_number_value(factor)));
    rule->bounded = true;
}

/* The double that a reader gets. */
static double read_back(decimal number)
{
    char text[48];
    const decimal size = number < 0 ? -number : number;
    snprintf(text, sizeof text, "%s%" PRIu64 "%018" PRIu64 "e-18", number < 0 ? "-" : "", (uint64_t)(size / ONE),
             (uint64_t)(size % ONE));
    return strtod(text, NULL);
}

static bool seems_multiple(double value, double factor)
{
    return fabs(value - round(value / factor) * factor) <= MULTIPLE_TOLERANCE;
}

static bool has_fractional_factor(const struct number_rule *rule)
{
    return rule->step > 1 && rule->step % ONE;
}

/* Whether a multiple of the step is still right once it has been read as a double. */
static bool survives_reading(const struct number_rule *rule, decimal number)
{
    if (number % ONE && (number < 0 ? -number : number) >= WHOLE_FROM * ONE)
        return false;
    const double value = read_back(number);
    for (const struct number_ban *ban = rule->bans; ban; ban = ban->next)
        if (ban->multiples ? seems_multiple(value, ban->value) || number % ban->factor == 0 : value == ban->value)
            return false;
    return !has_fractional_factor(rule) || seems_multiple(value, read_back(rule->step));
}

/* Tries the numbers with the fewest decimals first. What it finds, it also finds in any narrower range around it. */
static bool search(const struct number_rule *rule, int sign, decimal first, decimal last)
{
    for (decimal grain = ONE, step = 0; step != rule->step; grain /= 10) {
        step = common_multiple(rule->step, grain);
        decimal size = ROUND_UP(first, step);
        for (uint32_t i = 0; size <= last && i < SEARCH_TRIES + rule->ban_count; i++, size += step)
            if (survives_reading(rule, sign * size))
                return true;
    }
    return false;
}

/* Whether a number of this sign is allowed whose size is at least `from`, and less than `from + span`. */
static bool reaches(const struct number_rule *rule, bool negative, decimal from, decimal span)
{
    const decimal least = negative ? MAX(-rule->high, 1) : rule->low, most = negative ? -rule->low : rule->high;
    const decimal first = MAX(from, least), last = MIN(from + span - 1, most);
    if (first > last || (rule->step > 1 && ROUND_UP(first, rule->step) > last))
        return false;
    const bool is_imprecise = has_fractional_factor(rule) && ROUND_UP(first, rule->step) >= PRECISE_BELOW * ONE;
    return (!rule->bans && !is_imprecise) || search(rule, negative ? -1 : 1, first, last);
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

/* Counts the multiples of `step` near zero, where doubles lie closest together. */
static uint32_t count_multiples(const struct number_rule *rule, decimal step, uint32_t enough)
{
    const decimal tries = 2 * (decimal)enough + SEARCH_TRIES + rule->ban_count;
    const decimal last = MIN(rule->high / step, MAX(rule->low / step, 0) + tries);
    uint32_t count = 0;
    double previous = NAN;
    for (decimal i = MAX(rule->low / step, last - 2 * tries); i <= last && count < enough; i++) {
        const decimal number = i * step;
        if (number < rule->low || number > rule->high || !survives_reading(rule, number))
            continue;
        count += step % ONE == 0 || read_back(number) != previous;
        previous = read_back(number);
    }
    return count;
}

uint32_t number_variety(const struct number_rule *rule, uint32_t enough)
{
    uint32_t most = 1;
    for (decimal grain = ONE; grain && most < enough; grain /= 10) {
        const uint32_t count = count_multiples(rule, common_multiple(rule->step, grain), enough);
        most = MAX(most, count);
    }
    return most;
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
        return rule->step % ONE && cursor->whole < WHOLE_FROM && reaches(rule, cursor->negative, size_of(cursor), ONE);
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
