/* The part of the reply's parser that keeps calls back until it is clear whether the model means them. */
#pragma once

#include "chat/reply_parser.h"

/* Adds the parser's call, which is complete. */
void held_add_call(struct reply_parser *parser);

/* Each does nothing if no call is held. */
void held_release_as_calls(struct reply_parser *parser);
void held_release_as_words(struct reply_parser *parser);

/* Releases them by the pending text, which follows them and is no call. False if it takes more text to tell. */
bool held_judge(struct reply_parser *parser);

/* Releases them once the reply has ended. */
void held_end(struct reply_parser *parser);

/* Sends the event with which a call begins. */
void held_announce(struct reply_parser *parser, const char *name);
