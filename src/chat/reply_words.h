/* The part of the reply's parser that sends reasoning and text. */
#pragma once

#include "chat/reply_parser.h"

/* Sends nothing that is empty, or that comes after the reply is over. */
void words_emit(struct reply_parser *parser, enum reply_event event, const char *text, size_t length);

/* Passes on reasoning or text, less the white space that a template puts around its tags. */
void words_say(struct reply_parser *parser, const char *text, size_t length);

/* Shows a control token or a tag to the stop strings. */
void words_add_markup(struct reply_parser *parser, struct gguf_string spelling);

/* The text ends, and nothing is held back. White space before a call is only layout, and is not kept. */
void words_end_text(struct reply_parser *parser, bool keep_space);

void words_begin_stretch(struct reply_parser *parser, bool reasoning);
