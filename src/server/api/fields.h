/* Reading the JSON of a request, and writing that of a reply. A null counts as absent, and a failure is the client's
 * fault unless memory ran out. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "format/token_list.h"
#include "options/options.h"

/* A parsed value takes up to 80 times the bytes of its text, so the size of a body does not bound its memory. A
 * member's name counts as a value too, and an object or an array as five. */
#define FIELDS_VALUE_LIMIT 2000000

/* Returns the body's object, which the caller releases, and takes its values from `*room`. Rewrites escapes of lone
 * surrogates in `body` to U+FFFD. */
json_t *fields_parse(struct buffer *body, ptrdiff_t *room, struct error *err);

/* The same for JSON within a string. NULL if it is no object, or if there is no room. `room` may be NULL. */
json_t *fields_parse_object(const char *text, size_t length, ptrdiff_t *room);
bool fields_check_room(ptrdiff_t room, struct error *err);

/* NULL if absent, or if `object` is none. Here and below, a name may be a path such as "reasoning.effort". */
json_t *fields_get(const json_t *object, const char *name);
bool fields_is(const json_t *object, const char *name, const char *text);

/* For an array, an object or a string. These give NULL if the field is absent. Text may not hold U+0000. */
bool fields_read(const json_t *object, const char *name, json_type type, json_t **value, struct error *err);
bool fields_read_text(const json_t *object, const char *name, const char **text, struct error *err);
bool fields_require_text(const json_t *object, const char *name, const char **text, struct error *err);

/* These leave `value` as it is if the field is absent. A `high` of INT_MAX stands for any larger number too. */
bool fields_read_bool(const json_t *object, const char *name, bool *value, struct error *err);
bool fields_read_integer(const json_t *object, const char *name, int low, int high, int *value, struct error *err);

/* Sets the option called `option` from a field, checked as on the command line. Text is borrowed from `object`. */
bool fields_read_option(const json_t *object, const char *name, const char *option, struct options *options,
                        struct error *err);

/* Appends an array's token ids. */
bool fields_read_ids(const json_t *array, const char *name, struct token_list *ids, struct error *err);

/* A JSON string of any bytes: those that are not UTF-8 become U+FFFD. */
json_t *fields_any_text(const char *text, size_t length);

/* Takes over `item`. For want of memory the array becomes NULL, which fails whatever it is packed into. */
bool fields_append(json_t **array, json_t *item);
