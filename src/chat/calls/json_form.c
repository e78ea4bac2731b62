/* {"name": NAME, "arguments": {...}}, with its members in any order, perhaps as the first item of a list. */
#include <string.h>

#include "chat/calls/arguments.h"
#include "chat/calls/reading.h"
#include "chat/calls/repair.h"

/* A key and where its value begins. */
struct member {
    const char *key;
    size_t key_length, value;
};

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* Where the value at `offset` ends, or 0 if it may go on. */
static size_t find_value_end(const struct call *call, size_t offset)
{
    const char *source = call->source.data;
    int depth = 0;
    char quote = 0;
    for (size_t i = offset; i < call->source.length; i++) {
        if (quote) {
            if (source[i] == '\\')
                i++;
            else if (source[i] == quote && depth == 0)
                return i + 1;
            else if (source[i] == quote)
                quote = 0;
        } else if (depth == 0 && i > offset && strchr(",}]\n", source[i])) {
            return i;
        } else if (is_quote(source[i]) && (depth > 0 || i == offset)) {
            quote = source[i];
        } else if (source[i] == '{' || source[i] == '[') {
            depth++;
        } else if ((source[i] == '}' || source[i] == ']') && --depth <= 0) {
            return depth < 0 ? i : i + 1;
        }
    }
    return call->ended ? call->source.length : 0;
}

/* Moves the cursor up to the next member, or to whatever stands in its place. */
static enum match match_member(struct call *call, struct member *member)
{
    const char *source = call->source.data;
    call->cursor += strspn(source + call->cursor, " \t\r\n,");
    if (call->cursor == call->source.length)
        return MATCH_MAYBE;
    if (!is_quote(source[call->cursor]))
        return MATCH_NO;
    const size_t key_end = find_value_end(call, call->cursor);
    const size_t colon = call_skip_space(call, key_end);
    if (key_end == 0 || colon == call->source.length)
        return MATCH_MAYBE;
    if (source[colon] != ':')
        return MATCH_NO;
    *member = (struct member){source + call->cursor + 1, key_end - call->cursor - 2, call_skip_space(call, colon + 1)};
    return member->value < call->source.length ? MATCH_YES : MATCH_MAYBE;
}

static bool has_key(const struct member *member, const char *key)
{
    return member->key_length == strlen(key) && memcmp(member->key, key, member->key_length) == 0;
}

static bool read_start(struct call *call)
{
    size_t start = call_skip_space(call, 0);
    if (call->source.data[start] == '[')
        start = call_skip_space(call, start + 1);
    const enum match opens = call_match(call, start, "{");
    if (opens == MATCH_NO)
        call->status = CALL_INVALID;
    if (opens != MATCH_YES)
        return false;
    call->cursor = start + 1;
    call->step = STEP_JSON_MEMBER;
    return true;
}

static void read_name(struct call *call, const char *text, size_t length)
{
    if (length < 2 || !is_quote(text[0]) || text[length - 1] != text[0]) {
        call->status = CALL_INVALID;
        return;
    }
    call_set_name(call, text + 1, length - 2);
    if (call->early_arguments)
        call->cursor = call->early_arguments;
}

/* OpenAI's wire format, which models have seen, holds the object in a string. */
static void read_quoted_arguments(struct call *call, const char *text, size_t length)
{
    struct buffer outer = {0}, inner = {0};
    json_t *string = repair_parse(text, length, &outer);
    json_t *object = repair_parse(json_string_value(string), json_string_length(string), &inner);
    if (json_is_object(object)) {
        buffer_append(&call->arguments, inner.data, inner.length);
        call->arguments_closed = true;
    }
    call->arguments.failed |= outer.failed || inner.failed;
    json_decref(object);
    json_decref(string);
    buffer_free(&inner);
    buffer_free(&outer);
}

static bool read_member(struct call *call)
{
    struct member member;
    const enum match found = match_member(call, &member);
    if (found == MATCH_MAYBE)
        return false;
    const bool named = call->status == CALL_NAMED;
    if (found == MATCH_NO) {
        call->cursor += call->source.data[call->cursor] == '}';
        if (named)
            call_complete(call);
        else
            call->status = CALL_INVALID;
        return true;
    }
    const char *value = call->source.data + member.value;
    const bool arguments = (has_key(&member, "arguments") || has_key(&member, "parameters")) && !call->arguments_closed;
    if (arguments && named && *value == '{') {
        call->cursor = member.value + 1;
        call->step = STEP_JSON_ARGUMENT;
        return true;
    }
    const size_t start = call->cursor, end = find_value_end(call, member.value);
    if (end == 0)
        return false;
    call->cursor = end;
    if (arguments && named)
        read_quoted_arguments(call, value, end - member.value);
    else if (arguments)
        call->early_arguments = start;
    else if (!named && has_key(&member, "name"))
        read_name(call, value, end - member.value);
    else if (!named && !has_key(&member, "type") && !has_key(&member, "id"))
        call->status = CALL_INVALID;
    return true;
}

static void begin_argument(struct call *call, const struct member *member)
{
    struct buffer json = {0};
    json_t *key = repair_parse(member->key - 1, member->key_length + 2, &json);
    call->arguments.failed |= json.failed;
    arguments_begin(call, key ? json_string_value(key) : "", json_string_length(key));
    json_decref(key);
    buffer_free(&json);
    call->value_start = member->value;
}

static bool read_argument(struct call *call)
{
    struct member member;
    const enum match found = match_member(call, &member);
    if (found == MATCH_MAYBE)
        return false;
    if (found == MATCH_NO) {
        call->cursor += call->source.data[call->cursor] == '}';
        arguments_close(call);
        call->step = STEP_JSON_MEMBER;
        return true;
    }
    if (call->value_start != member.value)
        begin_argument(call, &member);
    if (arguments_expect_string(call) && is_quote(call->source.data[member.value])) {
        buffer_append_text(&call->arguments, "\"");
        call->cursor = member.value + 1;
        call->step = STEP_JSON_STRING;
        return true;
    }
    const size_t end = find_value_end(call, member.value);
    if (end == 0)
        return false;
    arguments_write_json(call, call->source.data + member.value, end - member.value);
    call->cursor = end;
    return true;
}

static bool read_string(struct call *call)
{
    const char *source = call->source.data;
    while (call->cursor < call->source.length && source[call->cursor] != source[call->value_start]) {
        const size_t taken =
            repair_character(&call->arguments, source + call->cursor, call->source.length - call->cursor, call->ended);
        if (taken == 0)
            return false;
        call->cursor += taken;
    }
    if (call->cursor == call->source.length && !call->ended)
        return false;
    buffer_append_text(&call->arguments, "\"");
    call->cursor += call->cursor < call->source.length;
    call->step = STEP_JSON_ARGUMENT;
    return true;
}

bool call_step_json(struct call *call)
{
    switch (call->step) {
    case STEP_JSON_MEMBER:
        return read_member(call);
    case STEP_JSON_ARGUMENT:
        return read_argument(call);
    case STEP_JSON_STRING:
        return read_string(call);
    default:
        return read_start(call);
    }
}
