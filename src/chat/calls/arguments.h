/* Writes a call's arguments as one JSON object, giving each value the type that the tool's schema declares. */
#pragma once

#include "chat/calls/call.h"

/* Whether the tool declares this key, and the call has not given it yet. */
bool arguments_expected(const struct call *call, const char *key, size_t length);

/* Writes the key, and looks up the types of its value. */
void arguments_begin(struct call *call, const char *key, size_t length);

/* Whether the value can only be a string, and so can be passed on before it is complete. */
bool arguments_expect_string(const struct call *call);
bool arguments_may_be_string(const struct call *call);

/* Writes a whole value that was given as bare text, as in the XML form. */
void arguments_write_bare(struct call *call, const char *text, size_t length);

/* Writes a whole value that was meant as JSON. */
void arguments_write_json(struct call *call, const char *text, size_t length);

void arguments_close(struct call *call);
