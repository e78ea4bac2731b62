/* Searching, comparing and reading strings, where ISO C has no function for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The first place of `wanted` in `text`, or NULL. Both may hold NULs. */
const char *text_find_bytes(const char *text, size_t length, const char *wanted, size_t wanted_length);

/* These three take upper and lower case as the same. */
bool text_equal_caseless(const char *a, const char *b);
bool text_equal_caseless_within(const char *a, const char *b, size_t length);
const char *text_find_caseless(const char *text, const char *wanted);

/* Ends `*rest` at its first separator and returns it. `*rest` moves behind the separator, or to NULL if there is none.
 */
char *text_split_off(char **rest, const char *separators);

/* As strtod, but the locale of a program that embeds us plays no part. Returns the number's end, or else `text`. */
const char *text_to_real(const char *text, double *value);
