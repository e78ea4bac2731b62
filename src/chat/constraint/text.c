#include "chat/constraint/text.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

#define NEVER UINT32_MAX
#define FIRST_LOW_SURROGATE 0xDC00

enum phase { UNOPENED, BETWEEN, IN_UTF8, ESCAPE, IN_HEX, PARTNER_BACKSLASH, PARTNER_U, CLOSED };

static uint32_t distance_by_one_more(const struct automaton *automaton, const uint32_t *distances, int state)
{
    uint32_t best = NEVER;
    for (int c = 0; c < automaton->classes; c++) {
        const uint16_t next = automaton->next[state * automaton->classes + c];
        if (next != NO_STATE)
            best = MIN(best, distances[next]);
    }
    return best == NEVER ? NEVER : best + 1;
}

static bool measure_distances(struct text_rule *rule, struct region *region)
{
    const struct automaton *automaton = rule->automaton;
    const size_t states = (size_t)automaton->states, round = states * (size_t)automaton->classes;
    uint32_t *row = REGION_NEW(region, uint32_t, ((size_t)rule->shortest + 1) * states);
    if (!row)
        return false;
    rule->distances = row;
    for (size_t state = 0; state < states; state++)
        row[state] = automaton->accepts[state] ? 0 : NEVER;
    for (bool changed = true; changed && region_spend(region, round);) {
        changed = false;
        for (int state = automaton->states - 1; state >= 0; state--) {
            const uint32_t distance = distance_by_one_more(automaton, row, state);
            changed |= distance < row[state];
            row[state] = MIN(row[state], distance);
        }
    }
    for (uint32_t least = 1; least <= rule->shortest && region_spend(region, round); least++, row += states)
        for (int state = 0; state < automaton->states; state++)
            row[states + (size_t)state] = distance_by_one_more(automaton, row, state);
    return !region->failed;
}

static bool can_finish(const struct text_rule *rule, uint16_t state, uint32_t length)
{
    if (length > rule->longest || state == NO_STATE)
        return false;
    if (!rule->automaton)
        return true;
    const size_t lacking = rule->shortest - MIN(rule->shortest, length);
    const uint32_t distance = rule->distances[lacking * (size_t)rule->automaton->states + state];
    return distance != NEVER && distance <= rule->longest - length;
}

bool text_prepare(struct text_rule *rule, struct region *region)
{
    return rule->shortest <= rule->longest && (!rule->automaton || measure_distances(rule, region)) &&
           can_finish(rule, 0, 0);
}

/* From the number of strings of `length` that lead to each state, the same for one character more. */
static bool count_longer(const struct text_rule *rule, const uint32_t *before, uint32_t *after, uint32_t length,
                         uint32_t enough)
{
    const struct automaton *automaton = rule->automaton;
    bool any = false;
    memset(after, 0, (size_t)automaton->states * sizeof *after);
    for (int state = 0; state < automaton->states; state++) {
        for (int c = automaton_class(automaton, ' '); before[state] && c < automaton->classes; c++) {
            const uint16_t next = automaton->next[state * automaton->classes + c];
            const uint64_t characters = automaton->starts[c + 1] - MAX(automaton->starts[c], ' ');
            if (can_finish(rule, next, length + 1)) {
                after[next] = (uint32_t)MIN(after[next] + characters * before[state], enough);
                any = true;
            }
        }
    }
    return any;
}

uint32_t text_variety(const struct text_rule *rule, struct region *region, uint32_t enough)
{
    const struct automaton *automaton = rule->automaton;
    if (!automaton)
        return rule->longest ? enough : 1;
    const size_t states = (size_t)automaton->states;
    uint32_t *rows = REGION_NEW(region, uint32_t, 2 * states), total = 0;
    if (rows)
        rows[0] = 1;
    for (uint32_t length = 0; rows && total < enough && region_spend(region, states); length++) {
        const uint32_t *row = rows + length % 2 * states;
        for (size_t state = 0; state < states; state++) {
            total += length >= rule->shortest && automaton->accepts[state] ? row[state] : 0;
            region_spend(region, row[state] ? (size_t)automaton->classes : 0);
        }
        if (!count_longer(rule, row, rows + (length + 1) % 2 * states, length, enough))
            break;
    }
    return MIN(total, enough);
}

static bool is_complete(const struct text_rule *rule, const struct text_cursor *cursor)
{
    return cursor->length >= rule->shortest && (!rule->automaton || rule->automaton->accepts[cursor->state]);
}

/* Whether any character from `first` to `last` may come next. */
static bool can_write(const struct text_rule *rule, const struct text_cursor *cursor, uint32_t first, uint32_t last)
{
    last = MIN(last, LAST_CHARACTER);
    if (first > last || last == 0 || (first >= FIRST_SURROGATE && last < AFTER_SURROGATES))
        return false;
    const struct automaton *automaton = rule->automaton;
    if (!automaton)
        return cursor->length < rule->longest;
    for (int c = automaton_class(automaton, first); automaton->starts[c] <= last; c++)
        if (can_finish(rule, automaton->next[cursor->state * automaton->classes + c], cursor->length + 1))
            return true;
    return false;
}

static bool write_character(const struct text_rule *rule, struct text_cursor *cursor, uint32_t character)
{
    const struct automaton *automaton = rule->automaton;
    if (automaton)
        cursor->state = automaton->next[cursor->state * automaton->classes + automaton_class(automaton, character)];
    if (rule->raw)
        cursor->closing =
            character == (uint8_t)PARAMETER_CLOSE[cursor->closing] ? cursor->closing + 1 : character == '<';
    cursor->phase = BETWEEN;
    cursor->high = 0;
    return character && PARAMETER_CLOSE[cursor->closing] && can_finish(rule, cursor->state, ++cursor->length);
}

static bool continue_utf8(const struct text_rule *rule, struct text_cursor *cursor, uint32_t bits)
{
    static const uint32_t first_of_size[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    cursor->bits = bits;
    const int shift = 6 * --cursor->missing;
    const uint32_t first = bits << shift, last = ((bits + 1) << shift) - 1;
    if (!can_write(rule, cursor, MAX(first, first_of_size[cursor->size]), last))
        return false;
    return cursor->missing || write_character(rule, cursor, bits);
}

static bool begin_character(const struct text_rule *rule, struct text_cursor *cursor, int byte)
{
    if (byte < 0x80)
        return write_character(rule, cursor, (uint32_t)byte);
    if (byte < 0xC2 || byte > 0xF4)
        return false;
    cursor->phase = IN_UTF8;
    cursor->size = cursor->missing = byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
    return continue_utf8(rule, cursor, (uint32_t)byte & 0x7FU >> cursor->size);
}

static uint32_t join_surrogates(uint32_t high, uint32_t low)
{
    return 0x10000 + ((high - FIRST_SURROGATE) << 10) + (low - FIRST_LOW_SURROGATE);
}

/* As can_write, for the UTF-16 unit of a \u escape. */
static bool can_escape(const struct text_rule *rule, const struct text_cursor *cursor, uint32_t first, uint32_t last)
{
    if (cursor->high) {
        first = MAX(first, FIRST_LOW_SURROGATE);
        last = MIN(last, AFTER_SURROGATES - 1);
        return first <= last &&
               can_write(rule, cursor, join_surrogates(cursor->high, first), join_surrogates(cursor->high, last));
    }
    const uint32_t first_high = MAX(first, FIRST_SURROGATE), last_high = MIN(last, FIRST_LOW_SURROGATE - 1);
    return can_write(rule, cursor, first, last) ||
           (first_high <= last_high && can_write(rule, cursor, join_surrogates(first_high, FIRST_LOW_SURROGATE),
                                                 join_surrogates(last_high, AFTER_SURROGATES - 1)));
}

static bool begin_hex(struct text_cursor *cursor)
{
    cursor->phase = IN_HEX;
    cursor->bits = 0;
    cursor->missing = 4;
    return true;
}

static bool feed_hex(const struct text_rule *rule, struct text_cursor *cursor, int byte)
{
    if (byte > 'f' || !isxdigit(byte))
        return false;
    const uint32_t unit = cursor->bits =
        cursor->bits * 16 + (uint32_t)(byte <= '9' ? byte - '0' : tolower(byte) - 'a' + 10);
    const int shift = 4 * --cursor->missing;
    if (!can_escape(rule, cursor, unit << shift, ((unit + 1) << shift) - 1))
        return false;
    if (cursor->missing)
        return true;
    if (cursor->high)
        return write_character(rule, cursor, join_surrogates(cursor->high, unit));
    if (unit < FIRST_SURROGATE || unit >= AFTER_SURROGATES)
        return write_character(rule, cursor, unit);
    cursor->high = (uint16_t)unit;
    cursor->phase = PARTNER_BACKSLASH;
    return true;
}

static bool feed_escape(const struct text_rule *rule, struct text_cursor *cursor, int byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (byte == 'u')
        return begin_hex(cursor);
    const char *letter = byte < 0x80 ? memchr(letters, byte, sizeof letters - 1) : NULL;
    return letter && write_character(rule, cursor, (uint32_t)meanings[letter - letters]);
}

static bool feed_between(const struct text_rule *rule, struct text_cursor *cursor, int byte)
{
    if (byte == '"') {
        cursor->phase = CLOSED;
        return is_complete(rule, cursor);
    }
    if (byte == '\\') {
        cursor->phase = ESCAPE;
        return can_write(rule, cursor, 0, LAST_CHARACTER);
    }
    return byte >= ' ' && begin_character(rule, cursor, byte);
}

bool text_feed(const struct text_rule *rule, struct text_cursor *cursor, int byte)
{
    if (cursor->phase == IN_UTF8)
        return byte >> 6 == 2 && continue_utf8(rule, cursor, cursor->bits << 6 | ((uint32_t)byte & 0x3F));
    if (rule->raw)
        return begin_character(rule, cursor, byte);
    switch (cursor->phase) {
    case UNOPENED:
        cursor->phase = BETWEEN;
        return byte == '"';
    case BETWEEN:
        return feed_between(rule, cursor, byte);
    case ESCAPE:
        return feed_escape(rule, cursor, byte);
    case IN_HEX:
        return feed_hex(rule, cursor, byte);
    case PARTNER_BACKSLASH:
        cursor->phase = PARTNER_U;
        return byte == '\\';
    case PARTNER_U:
        return byte == 'u' && begin_hex(cursor);
    default:
        return false;
    }
}

bool text_may_end(const struct text_rule *rule, const struct text_cursor *cursor)
{
    return rule->raw ? cursor->phase != IN_UTF8 && is_complete(rule, cursor) : cursor->phase == CLOSED;
}

bool text_is_escaping(const struct text_cursor *cursor)
{
    return cursor->phase == ESCAPE;
}

bool text_admits(const struct text_rule *rule, const char *text, size_t length)
{
    struct text_cursor cursor = {0};
    for (size_t i = 0; i < length; i++) {
        const int byte = (uint8_t)text[i];
        if (!(cursor.phase == IN_UTF8 ? text_feed(rule, &cursor, byte) : begin_character(rule, &cursor, byte)))
            return false;
    }
    return is_complete(rule, &cursor);
}
