/* The string formats that are enforced. Any other format is an annotation. */
#pragma once

#include <stdint.h>

struct format {
    const char *name;
    const char *usual;   /* a pattern for the usual spellings, and for nothing that the standard forbids */
    const char *outline; /* a pattern that every spelling matches, so that a string can be kept out of the format */
    uint32_t longest;    /* in characters, or 0 */
};

/* NULL for an unknown name, or for NULL. */
const struct format *format_find(const char *name);
