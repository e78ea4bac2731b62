#include "chat/json_text.h"

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"

#define SEPARATORS " \t\n,:"
#define NUMBER_BYTES "+-.0123456789Ee"

/* In place of a character. */
enum { END_OF_STRING = -1, UNFINISHED = -2 };

const char *json_text_first(const char *opening)
{
    return opening + 1 + strspn(opening + 1, SEPARATORS);
}

static const char *skip_string(const char *at)
{
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

static bool is_closing(char byte)
{
    return byte == ']' || byte == '}';
}

const char *json_text_next(const char *value)
{
    const char *at = value;
    if (*at == '"') {
        at = skip_string(at);
    } else if (*at == '[' || *at == '{') {
        for (at = json_text_first(at); !is_closing(*at);)
            at = json_text_next(at);
        at++;
    } else {
        at += strcspn(at, SEPARATORS "]}");
    }
    return at + strspn(at, SEPARATORS);
}

static int32_t read_unit(const char *escape)
{
    return (int32_t)strtol((char[]){escape[2], escape[3], escape[4], escape[5], 0}, NULL, 16);
}

/* Takes a character of a string, of which `left` bytes are there. */
static int32_t take_character(const char **text, size_t left)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *at = *text;
    int32_t character = UNFINISHED;
    if (left && *at != '\\') {
        const utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)at, (utf8proc_ssize_t)MIN(left, 4), &character);
        *text += MAX(size, 0);
        return size < 0 ? UNFINISHED : character == '"' ? END_OF_STRING : character;
    }
    if (left >= 2 && at[1] != 'u') {
        *text += 2;
        return meanings[strchr(letters, at[1]) - letters];
    }
    if (left >= 6 && read_unit(at) >> 10 != 0xD800 >> 10) {
        *text += 6;
        return read_unit(at);
    }
    if (left >= 12) {
        *text += 12;
        return 0x10000 + ((read_unit(at) & 0x3FF) << 10) + (read_unit(at + 6) & 0x3FF);
    }
    return UNFINISHED;
}

/* Each of these moves the prefix past a value that may be equal. */

static bool take_value(const char *value, struct json_prefix *prefix);

static bool take_string(const char *value, struct json_prefix *prefix)
{
    value++;
    prefix->at++;
    for (int32_t ours = 0; ours != END_OF_STRING;) {
        ours = take_character(&prefix->at, (size_t)(prefix->end - prefix->at));
        const int32_t theirs = take_character(&value, SIZE_MAX);
        if (ours == UNFINISHED) {
            const bool is_begun = prefix->at < prefix->end;
            prefix->at = prefix->end;
            return !is_begun || theirs != END_OF_STRING;
        }
        if (ours != theirs)
            return false;
    }
    return true;
}

/* Readers keep whole numbers exactly, and all others as doubles. */
static bool take_number(const char *value, struct json_prefix *prefix)
{
    char text[64] = {0};
    for (size_t i = 0; i < sizeof text - 1 && prefix->at < prefix->end && strchr(NUMBER_BYTES, *prefix->at); i++)
        text[i] = *prefix->at++;
    if (!strchr("-0123456789", *value))
        return false;
    if (prefix->at == prefix->end && !prefix->ended)
        return true;
    const bool are_whole = !strpbrk(text, ".Ee") && strspn(value, "-0123456789") == strspn(value, NUMBER_BYTES);
    return are_whole ? strtoll(text, NULL, 10) == strtoll(value, NULL, 10) : strtod(text, NULL) == strtod(value, NULL);
}

/* False at the end of the prefix. */
static bool skip_separators(struct json_prefix *prefix)
{
    while (prefix->at < prefix->end && strchr(SEPARATORS, *prefix->at))
        prefix->at++;
    return prefix->at < prefix->end;
}

static bool take_array(const char *value, struct json_prefix *prefix)
{
    prefix->at++;
    for (const char *item = json_text_first(value); skip_separators(prefix); item = json_text_next(item)) {
        if (is_closing(*prefix->at) || is_closing(*item))
            return *prefix->at++ == *item;
        if (!take_value(item, prefix))
            return false;
    }
    return true;
}

static bool take_member(const char *object, struct json_prefix *prefix)
{
    for (const char *key = json_text_first(object); !is_closing(*key); key = json_text_next(json_text_next(key))) {
        struct json_prefix rest = *prefix;
        if (take_string(key, &rest)) {
            *prefix = rest;
            return !skip_separators(prefix) || take_value(json_text_next(key), prefix);
        }
    }
    return false;
}

/* Members may come in any order, so `key` serves only to count them. */
static bool take_object(const char *value, struct json_prefix *prefix)
{
    prefix->at++;
    for (const char *key = json_text_first(value); skip_separators(prefix); key = json_text_next(json_text_next(key))) {
        if (is_closing(*prefix->at) || is_closing(*key))
            return *prefix->at++ == *key;
        if (!take_member(value, prefix))
            return false;
    }
    return true;
}

static bool take_value(const char *value, struct json_prefix *prefix)
{
    if (strchr("-0123456789", *prefix->at))
        return take_number(value, prefix);
    if (*prefix->at != *value)
        return false;
    if (*value == '"')
        return take_string(value, prefix);
    if (*value == '[' || *value == '{')
        return *value == '[' ? take_array(value, prefix) : take_object(value, prefix);
    const ptrdiff_t length = *value == 'f' ? 5 : 4;
    prefix->at += MIN(length, prefix->end - prefix->at);
    return true;
}

bool json_text_may_equal(const char *value, struct json_prefix prefix)
{
    return prefix.at == prefix.end || take_value(value, &prefix);
}
