/* Finds where a value of the XML form ends. Nothing in a value is escaped, so it may hold the form's own tags, and
 * models also misspell, double and forget the tags that close it. A place where the value could end is therefore only a
 * candidate. It is ruled out if a later </parameter> would be left with nothing to close. */
#include <string.h>

#include "base/text.h"
#include "chat/calls/arguments.h"
#include "chat/calls/reading.h"
#include "chat/calls/xml_tags.h"

static struct tag tag_at(const struct call *call, size_t offset)
{
    const struct tag tag = tag_read(&call->source, offset, call->ended);
    /* How an opening tag counts depends on the byte after it. */
    const bool unsure = tag.kind == TAG_OPENS_VALUE && tag.end == call->source.length && !call->ended;
    return unsure ? (struct tag){.kind = TAG_UNSURE} : tag;
}

static struct tag tag_after(const struct call *call, const struct tag *tag)
{
    return tag_at(call, call_skip_space(call, tag->end));
}

/* A tag lies after the function's own, so there is always such a byte. */
static char byte_before(const struct call *call, const struct tag *tag, const char *skipped)
{
    const char *at = call->source.data + tag->start - 1;
    while (*at && strchr(skipped, *at))
        at--;
    return *at;
}

static bool begins_line(const struct call *call, const struct tag *tag)
{
    return byte_before(call, tag, " \t") == '\n';
}

/* As the template writes it: after a line break of its own. */
static bool is_laid_out(const struct call *call, const struct tag *tag)
{
    return tag->start > call->value_start && byte_before(call, tag, "") == '\n';
}

static bool opens_expected_value(const struct call *call, const struct tag *tag)
{
    return tag->kind == TAG_OPENS_VALUE && tag->label && arguments_expected(call, tag->label, tag->label_length);
}

static bool opens_block(const struct call *call, const struct tag *tag)
{
    return begins_line(call, tag) || byte_before(call, tag, "") == '>' || call->source.data[tag->end] == '\n';
}

static bool is_nested(const struct call *call)
{
    return call->nesting.blocks || call->nesting.in_line;
}

static bool value_holds(const struct call *call, size_t end, const char *text, size_t length)
{
    return text_find_bytes(call->source.data + call->value_start, end - call->value_start, text, length);
}

/* Whether a closing tag pairs with an opening one in the value, as in HTML. */
static bool closes_element(const struct call *call, const struct tag *tag)
{
    const char *source = call->source.data, *end = source + tag->start;
    for (const char *at = source + call->value_start; (at = memchr(at, '<', (size_t)(end - at))); at++)
        if (strncmp(at + 1, tag->label, tag->label_length) == 0)
            return true;
    return false;
}

/* For a closing tag that stands where </parameter> should. */
static bool ends_in_its_place(const struct call *call, const struct tag *tag, const struct tag *next)
{
    const bool ours = tag->kind == TAG_CLOSES_CALL || strncmp(tag->label, "param", strlen("param")) == 0;
    const bool call_goes_on = next->kind == TAG_CLOSES_CALL || opens_expected_value(call, next);
    const bool call_is_over = ours && (next->kind == TAG_END || next->kind == TAG_OPENS_CALL);
    return (call_goes_on || call_is_over || (tag->kind == TAG_CLOSES_CALL && is_laid_out(call, tag))) &&
           !closes_element(call, tag);
}

static enum match match_candidate(const struct call *call, const struct tag *tag)
{
    if (tag->kind == TAG_UNSURE)
        return MATCH_MAYBE;
    bool found = tag->kind == TAG_CLOSES_VALUE && begins_line(call, tag);
    if (!found && tag_closes(tag)) {
        const struct tag next = tag_after(call, tag);
        if (next.kind == TAG_UNSURE)
            return MATCH_MAYBE;
        found = tag->kind == TAG_CLOSES_VALUE ? next.kind != TAG_NONE : ends_in_its_place(call, tag, &next);
    } else if (!found) {
        found = byte_before(call, tag, "") == '\n' && !is_nested(call) && opens_expected_value(call, tag) &&
                !value_holds(call, tag->start, FUNCTION_OPEN, strlen(FUNCTION_OPEN));
    }
    return found ? MATCH_YES : MATCH_NO;
}

/* Whether `tag` settles that the value ended at the candidate, so that the rest of the reply need not be awaited. */
static bool confirms(const struct call *call, const struct tag *candidate, const struct tag *tag)
{
    const struct lookahead *ahead = &call->ahead;
    if (is_nested(call) || ahead->nesting.blocks)
        return false;
    if (tag->kind == TAG_OPENS_CALL || tag->kind == TAG_OPENS_FUNCTION)
        return !ahead->met_text || (ahead->met_call_close && begins_line(call, tag));
    if (candidate->kind != TAG_CLOSES_VALUE || ahead->met_text)
        return false;
    if (tag->kind == TAG_CLOSES_CALL)
        return tag->start == call->closing_token || call->tentative;
    return begins_line(call, candidate) && opens_expected_value(call, tag);
}

/* For a </parameter> with nothing to close: whether it is a slip, and not the real end of the value. */
static bool is_stray(const struct call *call, const struct tag *candidate, const struct tag *next)
{
    if (is_nested(call) || call->ahead.met_text || candidate->kind != TAG_CLOSES_VALUE)
        return false;
    if (call->ahead.after_value_close)
        return is_laid_out(call, candidate) || call->source.data[call->value_start - 1] != '\n';
    const bool closes_function = next->kind == TAG_CLOSES_CALL && next->label[0] == 'f';
    return next->kind != TAG_OPENS_VALUE && !closes_function;
}

/* MATCH_NO if the tag rules the candidate out. */
static enum match count_closing(struct call *call, const struct tag *candidate, const struct tag *tag)
{
    struct lookahead *ahead = &call->ahead;
    if (ahead->nesting.in_line) {
        ahead->nesting.in_line--;
        return MATCH_YES;
    }
    const struct tag next = tag_after(call, tag);
    if (next.kind == TAG_UNSURE)
        return MATCH_MAYBE;
    const bool pairs = ahead->nesting.blocks && ahead->block_began_in_line;
    if (next.kind == TAG_NONE && !begins_line(call, tag) && !pairs)
        ahead->met_text |= !ahead->nesting.blocks;
    else if (ahead->nesting.blocks)
        ahead->nesting.blocks--;
    else if (!is_stray(call, candidate, &next))
        return MATCH_NO;
    return MATCH_YES;
}

/* Moves the lookahead past a tag, or a byte of text. */
static void pass(struct call *call, const struct tag *tag)
{
    struct lookahead *ahead = &call->ahead;
    const bool opens = tag->kind == TAG_OPENS_VALUE;
    if (opens && !opens_block(call, tag))
        ahead->nesting.in_line++;
    else if (opens && (byte_before(call, tag, " \t\r\n") == '>' || opens_expected_value(call, tag)))
        ahead->nesting.blocks++;
    else if (!tag_closes(tag))
        ahead->met_text |= !ahead->nesting.blocks;
    if (opens)
        ahead->block_began_in_line = byte_before(call, tag, "") == '>';
    ahead->met_call_close |= tag->kind == TAG_CLOSES_CALL;
    ahead->after_value_close = tag->kind == TAG_CLOSES_VALUE;
    ahead->cursor = tag->kind == TAG_NONE ? tag->start + 1 : tag->end;
}

/* Goes on from where it last had to wait. */
static enum match look_ahead(struct call *call, const struct tag *candidate)
{
    struct lookahead *ahead = &call->ahead;
    if (ahead->candidate != candidate->start) {
        *ahead = (struct lookahead){.candidate = candidate->start};
        pass(call, candidate);
    }
    for (;;) {
        const size_t start = call_skip_space(call, ahead->cursor);
        if (memchr(call->source.data + ahead->cursor, '\n', start - ahead->cursor))
            ahead->nesting.in_line = ahead->block_began_in_line = 0;
        ahead->cursor = start;
        const struct tag tag = tag_at(call, start);
        if (tag.kind == TAG_END || confirms(call, candidate, &tag))
            return MATCH_YES;
        enum match stands = tag.kind == TAG_UNSURE ? MATCH_MAYBE : MATCH_YES;
        if (tag.kind == TAG_CLOSES_VALUE)
            stands = count_closing(call, candidate, &tag);
        if (stands != MATCH_YES)
            return stands;
        pass(call, &tag);
    }
}

static enum match match_end(struct call *call, const struct tag *tag)
{
    if (tag->start < call->ahead.cursor && tag->start != call->ahead.candidate)
        return MATCH_NO;
    const enum match candidate = match_candidate(call, tag);
    if (candidate != MATCH_YES)
        return candidate;
    /* No tag begins a line inside JSON. */
    if (tag->kind == TAG_CLOSES_VALUE && is_laid_out(call, tag) && !arguments_may_be_string(call))
        return MATCH_YES;
    const enum match ends = look_ahead(call, tag);
    /* A mention of half a call would otherwise swallow a real call, and end with that one's tags. */
    if (ends == MATCH_YES && call->tentative && is_nested(call))
        call->status = CALL_INVALID;
    const struct lookahead *ahead = &call->ahead;
    const bool closed = tag->kind == TAG_CLOSES_VALUE && ahead->met_call_close && !ahead->met_text && !is_nested(call);
    return ends == MATCH_MAYBE && call->cut && closed ? MATCH_YES : ends;
}

static void follow_nesting(struct call *call, const struct tag *tag)
{
    struct nesting *nesting = &call->nesting;
    if (tag->kind == TAG_OPENS_VALUE && opens_block(call, tag))
        nesting->blocks++;
    else if (tag->kind == TAG_OPENS_VALUE)
        nesting->in_line++;
    else if (tag->kind == TAG_CLOSES_VALUE && nesting->in_line)
        nesting->in_line--;
    else if (tag->kind == TAG_CLOSES_VALUE && nesting->blocks)
        nesting->blocks--;
}

enum match call_find_value_end(struct call *call)
{
    for (; call->cursor < call->source.length; call->cursor++) {
        const bool line_ends = call->source.data[call->cursor] == '\n';
        if (call->exact) {
            const enum match ends = call_match(call, call->cursor, "\n" PARAMETER_CLOSE);
            if (ends != MATCH_NO)
                return ends;
            continue;
        }
        if (line_ends)
            call->nesting.in_line = 0;
        const struct tag tag = tag_at(call, call->cursor + line_ends);
        const enum match ends = tag.kind == TAG_NONE ? MATCH_NO : match_end(call, &tag);
        if (ends != MATCH_NO)
            return ends;
        follow_nesting(call, &tag);
        call->cursor += line_ends && tag.kind != TAG_NONE && tag.kind != TAG_END;
    }
    return call->ended ? MATCH_YES : MATCH_MAYBE;
}
