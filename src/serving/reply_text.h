/* Turns tokens' bytes into text that can be sent at once: valid UTF-8, with no part of a stop string. It holds back
 * only an unfinished character and what may be the beginning of a stop string. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "serving/reply_options.h"

/* Start from {.stops = ...}. */
struct reply_text {
    const struct option_list *stops; /* empty ones are ignored */
    struct buffer text;              /* its first `ready` bytes are the result of the last call */
    size_t ready;
    size_t sent;                       /* the bytes before `text` */
    const char *stopped;               /* the stop string that was found, or NULL; the text ends before it */
    size_t matched[OPTION_LIST_LIMIT]; /* how many bytes of each stop string the text ends in */
    struct buffer markup;              /* the control tokens that those bytes may include */
    uint8_t character[4];
    int character_length;
};

/* Adds a token's bytes; after the `last` nothing is held back. Invalid bytes become U+FFFD. Not to be called once
 * `stopped` is set. */
bool reply_text_add(struct reply_text *reply, const char *bytes, size_t length, bool last, struct error *err);

/* As reply_text_add, for the spelling of a control token, which must outlive `reply`. It never becomes text, and only
 * the stop strings that contain it see it. */
bool reply_text_add_markup(struct reply_text *reply, const char *spelling, size_t length, bool last, struct error *err);

bool stops_contain(const struct option_list *stops, const char *spelling, size_t length);
void reply_text_free(struct reply_text *reply);
