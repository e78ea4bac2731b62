/* Reading the JSON of a request, and writing that of a reply. A null counts as absent, and a failure is the client's
 * fault unless memory ran out. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/options.h"

/* Returns the body's object, which the caller releases. Rewrites escapes of lone surrogates in `body` to U+FFFD. */
json_t *fields_parse(struct buffer *body, struct error *err);

/* The same for JSON within a string. NULL if it is no object. */
json_t *fields_parse_object(const char *text, size_t length);

/* NULL if absent, or if `object` is none. */
json_t *fields_get(const json_t *object, const char *name);
bool fields_is(const json_t *object, const char *name, const char *text);

/* For an array, an object or a string. These give NULL if the field is absent. */
bool fields_read(const json_t *object, const char *name, json_type type, json_t **value, struct error *err);
bool fields_read_text(const json_t *object, const char *name, const char **text, struct error *err);
bool fields_require_text(const json_t *object, const char *name, const char **text, struct error *err);

/* These leave `value` as it is if the field is absent. */
bool fields_read_bool(const json_t *object, const char *name, bool *value, struct error *err);
bool fields_read_integer(const json_t *object, const char *name, int low, int high, int *value, struct error *err);

/* Sets the option called `option` from a field, checked as on the command line. Text is borrowed from `object`. */
bool fields_read_option(const json_t *object, const char *name, const char *option, struct options *options,
                        struct error *err);

/* A JSON string of any bytes: those that are not UTF-8 become U+FFFD. */
json_t *fields_any_text(const char *text, size_t length);

/* Takes over `item`. For want of memory the array becomes NULL, which fails whatever it is packed into. */
bool fields_append(json_t **array, json_t *item);
