#include "base/buffer.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(struct buffer *buffer, size_t more)
{
    if (buffer->failed)
        return false;
    if (more < buffer->capacity - buffer->length)
        return true;
    const size_t capacity = 2 * buffer->length + more + 64;
    char *data = more < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t length)
{
    if (!reserve(buffer, length))
        return;
    if (length)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !reserve(buffer, (size_t)length))
        return;
    va_start(arguments, format);
    vsnprintf(buffer->data + buffer->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->length += (size_t)length;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

static void keep_range(struct buffer *buffer, size_t start, size_t end)
{
    buffer->length = end - start;
    memmove(buffer->data, buffer->data + start, buffer->length);
    buffer->data[buffer->length] = '\0';
}

void buffer_drop_byte_order_mark(struct buffer *buffer)
{
    const size_t mark = strlen(BYTE_ORDER_MARK);
    if (buffer->length >= mark && memcmp(buffer->data, BYTE_ORDER_MARK, mark) == 0)
        keep_range(buffer, mark, buffer->length);
}

static bool is_white_space(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

void buffer_trim(struct buffer *buffer)
{
    size_t start = 0, end = buffer->length;
    while (start < end && is_white_space(buffer->data[start]))
        start++;
    while (start < end && is_white_space(buffer->data[end - 1]))
        end--;
    if (end - start < buffer->length)
        keep_range(buffer, start, end);
}
