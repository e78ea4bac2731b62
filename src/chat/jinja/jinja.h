/* The part of Jinja that chat templates use, with the settings of Hugging Face's transformers. A template comes with a
 * downloaded model, so it reaches nothing but its variables and the date, and its time, memory and depth are bounded.
 * Any thread may render. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* An array in the variables that begins with a string of `markup` stands for one string: its items joined, those
 * that are not strings as tojson writes them. */
struct jinja_input {
    const char *source;
    size_t length;
    json_t *variables;    /* an object */
    const json_t *markup; /* an array of those strings in `variables` (the same nodes) that are not quoted; or NULL */
};

/* A byte is quoted if it came from a string in the variables, through whatever slices and filters. */
struct jinja_output {
    char *text;   /* [length], and a NUL */
    bool *quoted; /* [length] */
    size_t length;
};

/* A message begins with the template's line. Bad syntax is ERROR_BAD_MODEL; a failure later on is ERROR_USAGE. */
bool jinja_render(const struct jinja_input *input, struct jinja_output *output, struct error *err);
void jinja_output_free(struct jinja_output *output);
