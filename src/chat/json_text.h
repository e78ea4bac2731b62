/* Compares JSON values in their text, while one of them is still being written. The texts must be well formed, and no
 * object in them may have a key twice. */
#pragma once

#include <stdbool.h>

/* The beginning of a value. */
struct json_prefix {
    const char *at, *end;
    bool ended; /* a number at the end gets no more digits */
};

/* The first item or key of the array or object that opens here. */
const char *json_text_first(const char *opening);

/* The item, key or value after this one, or the closing bracket. */
const char *json_text_next(const char *value);

/* False only if no way to go on makes the prefix equal to the value, however the two are spelt. Exact once it is whole.
 */
bool json_text_may_equal(const char *value, struct json_prefix prefix);
