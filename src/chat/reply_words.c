#include "chat/reply_words.h"

#include <ctype.h>

#include "chat/tool_rules.h"

void words_emit(struct reply_parser *p, enum reply_event event, const char *text, size_t length)
{
    if (length && !p->over && p->on_event)
        p->on_event(p->context, event, text, length);
}

typedef bool add_fn(struct reply_text *reply, const char *bytes, size_t length, bool last, struct error *err);

static void emit_text(struct reply_parser *p, add_fn *add, const char *text, size_t length, bool last)
{
    struct error err;
    p->answer.stops = &p->stops;
    if (p->over || (p->failed |= !add(&p->answer, text, length, last, &err)))
        return;
    words_emit(p, REPLY_TEXT, p->answer.text.data, p->answer.ready);
    p->stop = p->answer.stopped;
    p->over = p->stop != NULL;
}

static void emit_space(struct reply_parser *p)
{
    if (p->reasoning)
        words_emit(p, REPLY_REASONING, p->space.data, p->space.length);
    else
        emit_text(p, reply_text_add, p->space.data, p->space.length, false);
    p->space.length = 0;
}

void words_say(struct reply_parser *p, const char *text, size_t length)
{
    const bool after_tag = !p->begun && !p->space.length && (p->reasoning || p->after_reasoning);
    for (; length && after_tag && *text == '\n'; length--)
        text++;
    markdown_follow(&p->markdown, text, length);
    size_t solid = length;
    while (solid && isspace((unsigned char)text[solid - 1]))
        solid--;
    p->begun |= solid > 0;
    if (p->begun && !p->reasoning && !tools_take_calls(p->conversation))
        solid = length;
    if (solid) {
        buffer_append(&p->space, text, solid);
        emit_space(p);
    }
    buffer_append(&p->space, text + solid, length - solid);
}

void words_add_markup(struct reply_parser *p, struct gguf_string spelling)
{
    emit_space(p);
    emit_text(p, reply_text_add_markup, spelling.data, spelling.length, false);
}

void words_end_text(struct reply_parser *p, bool keep_space)
{
    emit_text(p, reply_text_add, p->space.data, keep_space ? p->space.length : 0, true);
}

void words_begin_stretch(struct reply_parser *p, bool reasoning)
{
    p->after_reasoning = p->reasoning;
    p->reasoning = reasoning;
    p->space.length = 0;
    p->begun = p->mentions_call = false;
    p->markdown = (struct markdown){0};
}
