/* A growing run of bytes, always followed by a NUL. Start from {0}. A failed allocation sets `failed` and turns later
 * appends into no-ops, so a caller checks once at the end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct buffer {
    char *data; /* NULL until the first append */
    size_t length, capacity;
    bool failed;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t length);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_free(struct buffer *buffer);

/* Editors on Windows put this before UTF-8. */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
void buffer_drop_byte_order_mark(struct buffer *buffer);

/* Drops the white space at both ends. */
void buffer_trim(struct buffer *buffer);
