/* The JSON files that come with a checkpoint. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* The file's object, which the caller releases. An absent file that is not `required` reads as an empty object. */
json_t *json_file_read(const char *folder, const char *name, bool required, struct error *err);

/* A member's text, or `fallback` if there is no such member or it is not a string. */
const char *json_member_text(const json_t *object, const char *key, const char *fallback);

/* False unless `json` is a whole number from 0 to `limit`, which is at most 2^53. */
bool json_whole_number(const json_t *json, size_t limit, size_t *out);
