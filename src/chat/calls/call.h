/* Reads one tool call as the model writes it, in the XML or the JSON form, and writes its arguments as JSON that is
 * typed by the tool's schema. Strings pass through as they come, and other values once they are complete. */
#pragma once

#include "base/buffer.h"
#include "chat/conversation.h"
#include "chat/tags.h"

enum call_status {
    CALL_UNNAMED, /* it may yet turn out to be no call */
    CALL_NAMED,
    CALL_COMPLETE, /* `source` from `cursor` on comes after the call */
    CALL_INVALID,  /* only from CALL_UNNAMED */
};

enum call_step { STEP_START, STEP_XML_BODY, STEP_XML_VALUE, STEP_JSON_MEMBER, STEP_JSON_ARGUMENT, STEP_JSON_STRING };

/* Start from {.conversation = ...}. */
struct call {
    const struct conversation *conversation;
    enum call_status status;
    struct buffer source; /* what the model wrote */
    size_t cursor;
    struct buffer name;
    const json_t *tool;      /* NULL if no tool has that name */
    struct buffer arguments; /* only ever grows */

    /* For the readers */
    enum call_step step;
    bool ended; /* no more source will come */
    bool arguments_closed;
    unsigned value_types;   /* of the argument being read */
    size_t value_start;     /* in `source` */
    size_t early_arguments; /* where in `source` they are, if they came before the name */
};

/* Whether both forms can spell it. */
bool call_name_is_valid(const char *name, size_t length);

void call_read(struct call *call, const char *text, size_t length);

/* The model ended its reply: completes a call that lacks only its closing tags. */
void call_end(struct call *call);

bool call_failed(const struct call *call); /* for want of memory */
void call_free(struct call *call);
