/* JSON as models write it: with raw line breaks and unknown escapes in strings, a comma before a closing bracket, or
 * Python's quotes and constants. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

#define ESCAPE_LENGTH ((size_t)6) /* of \uXXXX */

/* The code of the \uXXXX with which the text begins, or -1. */
long repair_escaped_code(const char *text, size_t length);

/* Appends text as it stands between the quotes of a string. */
void repair_escape(struct buffer *json, const char *text, size_t length);

/* Appends the byte or the escape with which a string's text begins. Returns the bytes taken, or 0 if an escape may
 * still be incomplete, which it is not if the text is `whole`. */
size_t repair_character(struct buffer *json, const char *text, size_t length, bool whole);

/* Returns the value, whose numbers are all reals, or NULL if the text is none. `json`, which must be empty, gets the
 * valid text, with the numbers as they were written. */
json_t *repair_parse(const char *text, size_t length, struct buffer *json);
