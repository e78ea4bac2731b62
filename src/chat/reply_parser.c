#include "chat/reply_parser.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

static void emit(struct reply_parser *p, enum reply_event event, const char *text, size_t length)
{
    if (length && !p->over)
        p->on_event(p->context, event, text, length);
}

static void emit_text(struct reply_parser *p, const char *text, size_t length, bool last)
{
    struct error err;
    p->answer.stops = &p->stops;
    if (p->over || (p->failed |= !reply_text_add(&p->answer, text, length, last, &err)))
        return;
    emit(p, REPLY_TEXT, p->answer.text.data, p->answer.ready);
    for (int i = 0; p->answer.stopped && !p->over && i < p->stops.count; i++) {
        const char *stop = p->stops.items[i];
        p->over = *stop && strncmp(p->answer.text.data + p->answer.ready, stop, strlen(stop)) == 0;
        p->stop = p->over ? stop : NULL;
    }
}

static bool takes_calls(const struct reply_parser *p)
{
    const struct conversation *c = p->conversation;
    return c->functions && c->tool_choice != TOOLS_NONE;
}

static void follow_lines(struct reply_parser *p, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        p->ticks = text[i] == '`' && (p->ticks || !p->mid_line) ? p->ticks + 1 : 0;
        p->in_fence ^= p->ticks == 3;
        p->mid_line = text[i] != '\n' && (p->mid_line || text[i] != ' ');
        p->begun |= !isspace((unsigned char)text[i]);
    }
}

/* Passes on reasoning or text, less the white space that a template puts around its tags. */
static void say(struct reply_parser *p, const char *text, size_t length)
{
    const bool after_tag = !p->begun && !p->space.length && (p->reasoning || p->after_reasoning);
    for (; length && after_tag && *text == '\n'; length--)
        text++;
    follow_lines(p, text, length);
    size_t solid = length;
    while (solid && (p->reasoning || !p->begun || takes_calls(p)) && isspace((unsigned char)text[solid - 1]))
        solid--;
    if (solid) {
        buffer_append(&p->space, text, solid);
        if (p->reasoning)
            emit(p, REPLY_REASONING, p->space.data, p->space.length);
        else
            emit_text(p, p->space.data, p->space.length, false);
        p->space.length = 0;
    }
    buffer_append(&p->space, text + solid, length - solid);
}

static void begin_stretch(struct reply_parser *p, bool reasoning)
{
    p->after_reasoning = p->reasoning;
    p->reasoning = reasoning;
    p->space.length = 0;
    p->begun = p->mid_line = p->in_fence = false;
}

static void drop_pending(struct reply_parser *p, size_t count)
{
    p->pending.length -= count;
    memmove(p->pending.data, p->pending.data + count, p->pending.length + 1);
}

static void begin_call(struct reply_parser *p, const char *opener, bool trusted)
{
    p->call = (struct call){.conversation = p->conversation};
    p->opener = opener;
    p->trusted = trusted;
    p->announced = false;
    p->arguments_sent = 0;
}

/* The call's source from `offset` on is read again, as what follows the call. */
static void leave_call(struct reply_parser *p, size_t offset)
{
    if (offset < p->call.source.length)
        buffer_append(&p->pending, p->call.source.data + offset, p->call.source.length - offset);
    p->failed |= call_failed(&p->call);
    call_free(&p->call);
    p->opener = NULL;
}

static void abandon_call(struct reply_parser *p)
{
    /* Without an opener the first byte goes, or the same call would begin again. */
    const size_t first = *p->opener ? 0 : MIN(p->call.source.length, 1);
    p->after_call = false;
    say(p, first ? p->call.source.data : p->opener, first ? first : strlen(p->opener));
    leave_call(p, first);
}

static void announce_call(struct reply_parser *p)
{
    emit_text(p, "", 0, true);
    begin_stretch(p, false);
    emit(p, REPLY_CALL, p->call.name.data, p->call.name.length);
    p->calls += !p->over;
    p->announced = true;
    p->in_list |= p->call.source.data[strspn(p->call.source.data, " \t\r\n")] == '[';
}

/* A call inside reasoning may be no more than a thought, so it counts only once it is complete. */
static void follow_call(struct reply_parser *p)
{
    const struct call *call = &p->call;
    if (call->status == CALL_UNNAMED || call_failed(call))
        return;
    if (call->status == CALL_INVALID || (!call->tool && !p->trusted)) {
        abandon_call(p);
        return;
    }
    if (!p->announced && (!p->reasoning || call->status == CALL_COMPLETE))
        announce_call(p);
    if (!p->announced)
        return;
    if (call->arguments.length)
        emit(p, REPLY_ARGUMENTS, call->arguments.data + p->arguments_sent, call->arguments.length - p->arguments_sent);
    p->arguments_sent = call->arguments.length;
    if (call->status == CALL_COMPLETE) {
        p->over |= p->conversation->one_call;
        p->after_call = true;
        leave_call(p, call->cursor);
    }
}

/* Whether the pending text begins with `tag`. Sets `unsure` if it ends too soon to tell. */
static bool pending_is(const struct reply_parser *p, const char *tag, bool *unsure)
{
    const size_t length = strlen(tag);
    if (memcmp(p->pending.data, tag, MIN(length, p->pending.length)) != 0)
        return false;
    *unsure |= p->pending.length < length;
    return p->pending.length >= length;
}

/* Skips what closes a call or separates it from the next. */
static bool skip_after_call(struct reply_parser *p, bool *unsure)
{
    const char first = p->pending.data[0];
    const size_t count = pending_is(p, CALL_CLOSE, unsure) ? strlen(CALL_CLOSE) : first && strchr(" \t\r\n,]}", first);
    p->in_list &= first != ']';
    drop_pending(p, count);
    return count > 0;
}

/* Calls that begin with no token of their own. The model may be quoting one, so these need a tool of that name. */
static bool begin_spelled_call(struct reply_parser *p, bool *unsure)
{
    static const char *const openers[] = {CALL_OPEN, CALL_LIST_OPEN};
    if (!takes_calls(p) || p->reasoning || p->in_fence)
        return false;
    for (size_t i = 0; i < COUNT_OF(openers); i++) {
        if (pending_is(p, openers[i], unsure)) {
            drop_pending(p, strlen(openers[i]));
            begin_call(p, openers[i], p->template->call_open < 0);
            return true;
        }
    }
    const bool json = p->pending.data[0] == '{' || p->pending.data[0] == '[';
    const bool bare = p->template->call_form == CALLS_XML ? !p->mid_line && pending_is(p, FUNCTION_OPEN, unsure)
                                                          : json && !p->begun && !p->conversation->schema;
    if (bare || (json && p->in_list && p->after_call))
        begin_call(p, "", p->in_list && p->after_call);
    return p->opener != NULL;
}

/* Works through the pending text; if it is `last`, to its end. */
static void scan(struct reply_parser *p, bool last)
{
    while (p->pending.length && !p->over && !p->pending.failed) {
        if (p->opener) {
            call_read(&p->call, p->pending.data, p->pending.length);
            drop_pending(p, p->pending.length);
            follow_call(p);
            continue;
        }
        bool unsure = false;
        if ((p->after_call && skip_after_call(p, &unsure)) || begin_spelled_call(p, &unsure))
            continue;
        if (unsure && !last)
            return;
        const size_t count = MIN(p->pending.length, 1 + strcspn(p->pending.data + 1, "<{["));
        p->after_call = false;
        say(p, p->pending.data, count);
        drop_pending(p, count);
    }
}

static void add_bytes(struct reply_parser *p, const char *bytes, size_t length, bool last)
{
    static const struct option_list no_stops;
    struct error err;
    p->characters.stops = &no_stops;
    p->failed |= !reply_text_add(&p->characters, bytes, length, last, &err);
    if (!p->failed)
        buffer_append(&p->pending, p->characters.text.data, p->characters.ready);
    scan(p, last);
}

/* Before a real tag, and at the end: whatever is still in doubt was text. */
static void settle(struct reply_parser *p)
{
    add_bytes(p, "", 0, true);
    while (p->opener && !p->announced) {
        abandon_call(p);
        scan(p, true);
    }
}

static void add_tag(struct reply_parser *p, int32_t id)
{
    const struct chat_template *template = p->template;
    if (id == template->call_open)
        begin_call(p, template->call_form == CALLS_LIST ? CALL_LIST_OPEN : CALL_OPEN, !p->reasoning);
    else if (id == template->think_open ? !p->reasoning && !p->begun && !p->calls : p->reasoning)
        begin_stretch(p, id == template->think_open);
}

static void check_memory(struct reply_parser *p)
{
    p->failed |= p->pending.failed || p->space.failed || call_failed(&p->call);
}

bool reply_parser_add(struct reply_parser *p, int32_t id)
{
    const struct chat_template *template = p->template;
    if (tokenizer_ends_reply(template->tokenizer, id))
        return false;
    const bool tag =
        id == template->think_open || id == template->think_close || (id == template->call_open && takes_calls(p));
    const bool in_text = !p->reasoning && !p->opener && !p->after_call;
    p->reasoning_tokens += p->reasoning;
    if (tag)
        settle(p);
    if (tag && !p->opener) {
        add_tag(p, id);
    } else if (tag || !tokenizer_is_control(template->tokenizer, id)) {
        const struct gguf_string piece = tokenizer_piece(template->tokenizer, id);
        add_bytes(p, piece.data, piece.length, false);
    }
    check_memory(p);
    return in_text && !tag && !p->opener && (p->begun || p->space.length || !p->after_reasoning);
}

void reply_parser_end(struct reply_parser *p, bool cut_short)
{
    settle(p);
    while (p->opener && !cut_short && !p->over && !call_failed(&p->call)) {
        call_end(&p->call);
        follow_call(p);
        settle(p);
    }
    if (!p->reasoning && !p->opener)
        emit_text(p, p->space.data, p->space.length, true);
    check_memory(p);
}

void reply_parser_free(struct reply_parser *p)
{
    reply_text_free(&p->characters);
    reply_text_free(&p->answer);
    buffer_free(&p->pending);
    buffer_free(&p->space);
    call_free(&p->call);
}
