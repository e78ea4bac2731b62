/* Sorts a reply's tokens into reasoning, text and tool calls as they come. Reasoning begins and ends only on the real
 * tokens, and stop strings apply only to the text. */
#pragma once

#include "chat/calls/call.h"
#include "chat/events.h"
#include "chat/template.h"
#include "engine/reply_text.h"

struct reply_parser {
    /* The caller fills these in, and zeroes the rest. */
    const struct chat_template *template;
    const struct conversation *conversation;
    struct option_list stops;
    reply_event_fn *on_event;
    void *context;
    bool reasoning; /* whether the next token is reasoning */

    /* What it has found */
    size_t reasoning_tokens, calls;
    const char *stop; /* the stop string that ended the text */
    bool over;        /* a stop string, or the one call that was allowed, has ended the reply */
    bool failed;      /* for want of memory */

    struct reply_text characters, answer;
    struct buffer pending; /* may be the beginning of a call */
    struct buffer space;   /* is only layout if a tag follows */
    bool begun;            /* this stretch of reasoning or text has more than white space */
    bool after_reasoning, after_call, in_list;
    bool mid_line, in_fence;
    int ticks; /* at the start of the line */

    /* A call is announced once it is certain. Until then it may turn back into text. */
    struct call call;
    const char *opener; /* NULL outside a call */
    bool trusted;       /* it counts even if no tool has its name */
    bool announced;
    size_t arguments_sent;
};

/* Returns whether the token is part of the text, as far as can be told yet. */
bool reply_parser_add(struct reply_parser *parser, int32_t id);

/* Releases what was held back. `cut_short` leaves an unfinished call unfinished. */
void reply_parser_end(struct reply_parser *parser, bool cut_short);
void reply_parser_free(struct reply_parser *parser);
