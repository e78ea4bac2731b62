#include "chat/held_calls.h"

#include <ctype.h>
#include <string.h>

#include "chat/reply_words.h"

void held_add_call(struct reply_parser *p)
{
    struct held_calls *held = &p->held;
    const struct call *call = &p->call;
    buffer_append_text(&held->text, p->opener);
    buffer_append(&held->text, call->source.data, call->cursor);
    buffer_append(&held->calls, call->name.data, call->name.length + 1);
    buffer_append(&held->calls, call->arguments.data, call->arguments.length + 1);
    held->quoting = p->quoting;
}

static void clear(struct held_calls *held)
{
    held->text.length = held->calls.length = 0;
    held->end_reasoning = false;
}

void held_announce(struct reply_parser *p, const char *name)
{
    words_end_text(p, false);
    words_begin_stretch(p, false);
    words_emit(p, REPLY_CALL, name, strlen(name));
    p->calls += !p->over;
}

void held_release_as_calls(struct reply_parser *p)
{
    const struct buffer *calls = &p->held.calls;
    for (size_t at = 0; at < calls->length && !calls->failed;) {
        const char *name = calls->data + at, *arguments = name + strlen(name) + 1;
        held_announce(p, name);
        words_emit(p, REPLY_ARGUMENTS, arguments, strlen(arguments));
        p->over |= p->conversation->one_call;
        at += strlen(name) + strlen(arguments) + 2;
    }
    clear(&p->held);
}

/* The length of the text less the white space at its end. */
static size_t solid_length(const struct buffer *text)
{
    size_t length = text->length;
    while (length && isspace((unsigned char)text->data[length - 1]))
        length--;
    return length;
}

void held_release_as_words(struct reply_parser *p)
{
    const struct buffer *text = &p->held.text;
    if (!text->length)
        return;
    const size_t solid = solid_length(text);
    const struct markdown before = p->markdown;
    words_say(p, text->data, solid);
    /* A fence or a backtick in an argument belongs to that argument, so the calls count as one mark. */
    p->markdown = before;
    markdown_follow(&p->markdown, "<", 1);
    words_say(p, text->data + solid, text->length - solid);
    if (p->held.end_reasoning)
        words_begin_stretch(p, false);
    p->after_call = p->in_list = false;
    p->mentions_call = true;
    clear(&p->held);
}

/* A code span cannot outlast its paragraph, so a backtick that is not closed by then was stray. */
static bool judge_span(struct reply_parser *p)
{
    const char *text = p->pending.data, *backtick = strchr(text, '`'), *blank_line = strstr(text, "\n\n");
    if (backtick != text && strstr(p->held.text.data + solid_length(&p->held.text), "\n\n"))
        blank_line = text;
    const bool closed = backtick && (!blank_line || backtick < blank_line);
    if (!closed && !blank_line && !p->ended)
        return false;
    if (closed || (!blank_line && p->cut))
        held_release_as_words(p);
    else
        held_release_as_calls(p);
    return true;
}

bool held_judge(struct reply_parser *p)
{
    if (p->held.quoting == QUOTING_SPAN)
        return judge_span(p);
    held_release_as_words(p);
    return true;
}

/* A model that only shows a call goes on to close its fence or its reasoning, and to answer. */
void held_end(struct reply_parser *p)
{
    if (p->cut || p->held.quoting == QUOTING_SURE)
        held_release_as_words(p);
    else
        held_release_as_calls(p);
}
