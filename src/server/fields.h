/* Reading the JSON of a request. A null counts as absent, and a failure is the client's fault unless memory ran out. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/options.h"

/* Returns the body's object, which the caller releases. Rewrites escapes of lone surrogates in `body` to U+FFFD. */
json_t *fields_parse(struct buffer *body, struct error *err);

/* NULL if absent. */
json_t *fields_get(const json_t *object, const char *name);

/* Leaves `value` as it is if the field is absent. */
bool fields_read_bool(const json_t *object, const char *name, bool *value, struct error *err);

/* Sets the option called `option` from a field, checked as on the command line. Text is borrowed from `object`. */
bool fields_read_option(const json_t *object, const char *name, const char *option, struct options *options,
                        struct error *err);
