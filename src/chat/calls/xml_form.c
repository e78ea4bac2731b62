/* <function=NAME> <parameter=KEY>\nVALUE\n</parameter> ... </function>. Nothing in a value is escaped, so a closing tag
 * counts only where the rest of the call can follow it. */
#include <string.h>

#include "base/numbers.h"
#include "chat/calls/arguments.h"
#include "chat/calls/reading.h"
#include "chat/calls/repair.h"

#define LONGEST_LABEL 300

/* The name in an opening tag. */
struct label {
    const char *text;
    size_t length;
    size_t end; /* of the tag, in the source */
};

static enum match match_tag(const struct call *call, size_t offset, const char *opening, struct label *label)
{
    const enum match opens = call_match(call, offset, opening);
    if (opens != MATCH_YES)
        return opens;
    const size_t start = offset + strlen(opening);
    const char *text = call->source.data + start;
    size_t length = strcspn(text, "<>\n");
    if (length >= LONGEST_LABEL)
        return MATCH_NO;
    if (start + length == call->source.length && !call->ended)
        return MATCH_MAYBE;
    if (text[length] != '>')
        return MATCH_NO;
    const size_t end = start + length + 1, padding = strspn(text, " \"'");
    while (length > padding && strchr(" \"'", text[length - 1]))
        length--;
    *label = (struct label){text + padding, length - padding, end};
    return MATCH_YES;
}

static bool read_header(struct call *call)
{
    struct label name;
    const enum match found = match_tag(call, call_skip_space(call, 0), FUNCTION_OPEN, &name);
    if (found == MATCH_NO)
        call->status = CALL_INVALID;
    if (found != MATCH_YES)
        return false;
    call_set_name(call, name.text, name.length);
    call->cursor = name.end;
    call->step = STEP_XML_BODY;
    return true;
}

static bool begin_value(struct call *call, const struct label *key)
{
    const enum match layout = call_match(call, key->end, "\n");
    if (layout == MATCH_MAYBE)
        return false;
    arguments_begin(call, key->text, key->length);
    if (arguments_expect_string(call))
        buffer_append_text(&call->arguments, "\"");
    call->cursor = call->value_start = key->end + (layout == MATCH_YES);
    call->step = STEP_XML_VALUE;
    return true;
}

static bool read_body(struct call *call)
{
    if (call->cursor == call->source.length)
        return false;
    struct label key;
    const enum match parameter = match_tag(call, call->cursor, PARAMETER_OPEN, &key);
    if (parameter == MATCH_YES)
        return begin_value(call, &key);
    const enum match function_ends = call_match(call, call->cursor, FUNCTION_CLOSE);
    const enum match ends = MAX(function_ends, call_match(call, call->cursor, CALL_CLOSE));
    if (ends == MATCH_YES) {
        call->cursor += function_ends == MATCH_YES ? strlen(FUNCTION_CLOSE) : 0;
        call_complete(call);
        return true;
    }
    if (parameter == MATCH_MAYBE || ends == MATCH_MAYBE)
        return false;
    call->cursor++;
    return true;
}

/* Whether `tag` is at `offset`, and after it one of the `sequels` or the end of the reply. */
static enum match match_closing(const struct call *call, size_t offset, const char *tag, const char *const *sequels)
{
    const enum match closes = call_match(call, offset, tag);
    if (closes != MATCH_YES)
        return closes;
    const size_t next = call_skip_space(call, offset + strlen(tag));
    enum match best = call->ended && next == call->source.length ? MATCH_YES : MATCH_NO;
    for (; *sequels; sequels++)
        best = MAX(best, call_match(call, next, *sequels));
    return best;
}

/* Models sometimes leave out </parameter>; then a line that goes on with the call ends the value. Under a constraint
 * they cannot, and such a line was checked as part of the value. */
static enum match match_value_end(const struct call *call, size_t offset)
{
    static const char *const after_value[] = {PARAMETER_OPEN, FUNCTION_CLOSE, CALL_CLOSE, NULL};
    static const char *const after_function[] = {CALL_CLOSE, NULL};
    const size_t tag = offset + (call->source.data[offset] == '\n');
    const enum match closed = match_closing(call, tag, PARAMETER_CLOSE, after_value);
    if (closed != MATCH_NO || call->source.data[tag - 1] != '\n' || conversation_is_constrained(call->conversation))
        return closed;
    struct label key;
    const enum match next = match_tag(call, tag, PARAMETER_OPEN, &key);
    if (next == MATCH_NO)
        return match_closing(call, tag, FUNCTION_CLOSE, after_function);
    return next == MATCH_YES && !arguments_declared(call, key.text, key.length) ? MATCH_NO : next;
}

static bool read_value(struct call *call)
{
    const size_t from = call->cursor;
    enum match ends = MATCH_NO;
    while (call->cursor < call->source.length && (ends = match_value_end(call, call->cursor)) == MATCH_NO)
        call->cursor++;
    if (arguments_expect_string(call))
        repair_escape(&call->arguments, call->source.data + from, call->cursor - from);
    if (ends != MATCH_YES && !call->ended)
        return false;
    if (arguments_expect_string(call))
        buffer_append_text(&call->arguments, "\"");
    else
        arguments_write_bare(call, call->source.data + call->value_start, call->cursor - call->value_start);
    call->step = STEP_XML_BODY;
    return true;
}

bool call_step_xml(struct call *call)
{
    if (call->step == STEP_START)
        return read_header(call);
    return call->step == STEP_XML_BODY ? read_body(call) : read_value(call);
}
