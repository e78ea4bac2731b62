/* A reply as it streams: reasoning, text and tool calls, in the order in which the model wrote them. */
#pragma once

#include <stddef.h>

enum reply_event {
    REPLY_REASONING,
    REPLY_TEXT,
    REPLY_CALL,      /* a call begins; the text is the tool's whole name */
    REPLY_ARGUMENTS, /* of the last call. The pieces join to a JSON object, unless the reply is cut short */
};

/* The text is valid UTF-8, is never empty, and need not end in a NUL. */
typedef void reply_event_fn(void *context, enum reply_event event, const char *text, size_t length);
