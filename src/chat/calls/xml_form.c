/* <function=NAME> <parameter=KEY>\nVALUE\n</parameter> ... </function> */
#include <string.h>

#include "chat/calls/arguments.h"
#include "chat/calls/reading.h"
#include "chat/calls/repair.h"
#include "chat/calls/xml_tags.h"

static bool read_header(struct call *call)
{
    const size_t start = call_skip_space(call, 0);
    const struct tag tag = tag_read(&call->source, start, call->ended);
    const enum match opens = call_match(call, start, FUNCTION_OPEN);
    call->is_xml = true;
    if (opens == MATCH_YES)
        call->opening_end = start + strlen(FUNCTION_OPEN);
    if (tag.kind != TAG_OPENS_FUNCTION) {
        call->status = tag.kind == TAG_UNSURE && opens != MATCH_NO ? CALL_UNNAMED : CALL_INVALID;
        return false;
    }
    call_set_name(call, tag.label, tag.label_length);
    call->cursor = tag.end;
    call->step = STEP_XML_BODY;
    return true;
}

static bool begin_value(struct call *call, const struct tag *key)
{
    const enum match layout = call_match(call, key->end, "\n");
    if (layout == MATCH_MAYBE)
        return false;
    arguments_begin(call, key->label, key->label_length);
    if (arguments_expect_string(call))
        buffer_append_text(&call->arguments, "\"");
    call->cursor = call->value_start = key->end + (layout == MATCH_YES);
    call->nesting = (struct nesting){0};
    call->ahead = (struct lookahead){0};
    call->step = STEP_XML_VALUE;
    return true;
}

/* Skips whatever is neither a parameter nor the end of the call. */
static bool read_body(struct call *call)
{
    call->cursor = call_skip_space(call, call->cursor);
    const struct tag tag = tag_read(&call->source, call->cursor, call->ended);
    if (tag.kind == TAG_UNSURE || tag.kind == TAG_END)
        return false;
    if (tag.kind == TAG_OPENS_VALUE && tag.label)
        return begin_value(call, &tag);
    if (tag_closes(&tag))
        call->cursor = tag.end;
    if (call->tentative && !tag_closes(&tag))
        call->status = CALL_INVALID;
    else if (tag.kind == TAG_CLOSES_CALL || tag.kind == TAG_OPENS_CALL || tag.kind == TAG_OPENS_FUNCTION)
        call_complete(call);
    else if (!tag_closes(&tag))
        call->cursor++;
    return true;
}

static bool read_value(struct call *call)
{
    const size_t from = call->cursor;
    const enum match ends = call_find_value_end(call);
    if (arguments_expect_string(call))
        repair_escape(&call->arguments, call->source.data + from, call->cursor - from);
    if (ends != MATCH_YES)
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
