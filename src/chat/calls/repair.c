#include "chat/calls/repair.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

void repair_escape(struct buffer *json, const char *text, size_t length)
{
    static const char named[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    for (size_t i = 0; i < length; i++) {
        const char *found = text[i] ? strchr(named, text[i]) : NULL;
        if (found)
            buffer_printf(json, "\\%c", letters[found - named]);
        else if ((unsigned char)text[i] < ' ')
            buffer_printf(json, "\\u%04x", text[i]);
        else
            buffer_append(json, text + i, 1);
    }
}

long repair_escaped_code(const char *text, size_t length)
{
    if (length < ESCAPE_LENGTH || text[0] != '\\' || text[1] != 'u')
        return -1;
    char digits[5] = "";
    memcpy(digits, text + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static size_t repair_code(struct buffer *json, const char *text, size_t length, bool whole)
{
    const long code = repair_escaped_code(text, length);
    const bool high = code >= 0xD800 && code < 0xDC00;
    if (!whole && length < (high ? 2 : 1) * ESCAPE_LENGTH && !memchr(text, '"', length))
        return 0;
    if (code < 0) {
        repair_escape(json, text, 1);
        return 1;
    }
    const long next = high ? repair_escaped_code(text + ESCAPE_LENGTH, length - ESCAPE_LENGTH) : -1;
    const bool pair = next >= 0xDC00 && next < 0xE000, lone = !pair && code >= 0xD800 && code < 0xE000;
    const size_t taken = (pair ? 2 : 1) * ESCAPE_LENGTH;
    buffer_append(json, lone ? "\\ufffd" : text, taken);
    return taken;
}

size_t repair_character(struct buffer *json, const char *text, size_t length, bool whole)
{
    if (text[0] == '\\' && length == 1 && !whole)
        return 0;
    const int escaped = text[0] == '\\' && length > 1 ? text[1] : '\0';
    if (escaped == 'u')
        return repair_code(json, text, length, whole);
    if (escaped == '\'') {
        buffer_append_text(json, "'");
        return 2;
    }
    if (escaped && strchr("\"\\/bfnrt", escaped)) {
        buffer_append(json, text, 2);
        return 2;
    }
    repair_escape(json, text, 1);
    return 1;
}

static size_t repair_string(struct buffer *json, const char *text, size_t length)
{
    size_t taken = 1;
    buffer_append_text(json, "\"");
    while (taken < length && text[taken] != text[0])
        taken += repair_character(json, text + taken, length - taken, true);
    if (taken < length)
        buffer_append_text(json, "\"");
    return taken + 1;
}

static size_t repair_word(struct buffer *json, const char *text, size_t length)
{
    static const char *const constants[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        const size_t size = strlen(constants[i][0]);
        if (length >= size && memcmp(text, constants[i][0], size) == 0) {
            buffer_append_text(json, constants[i][1]);
            return size;
        }
    }
    size_t next = 1;
    while (text[0] == ',' && next < length && isspace((unsigned char)text[next]))
        next++;
    if (text[0] != ',' || next == length || (text[next] != ']' && text[next] != '}'))
        buffer_append(json, text, 1);
    return 1;
}

json_t *repair_parse(const char *text, size_t length, struct buffer *json)
{
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    size_t i = 0;
    while (i < length && isspace((unsigned char)text[i]))
        i++;
    while (i < length)
        i += (text[i] == '"' || text[i] == '\'' ? repair_string : repair_word)(json, text + i, length - i);
    /* Jansson would overlook a NUL after a number. */
    if (json->length && memchr(json->data, '\0', json->length))
        return NULL;
    return json_loadb(json->data, json->length, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
}
