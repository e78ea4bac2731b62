/* Whole files, read into memory. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"
#include "base/error.h"

/* Appends a whole file, which may be a pipe; "-" is standard input. */
bool file_read_all(const char *path, struct buffer *contents, struct error *err);

/* The same for an empty buffer and a file that a person may have saved: a byte order mark is left out. */
bool file_read_text(const char *path, struct buffer *text, struct error *err);

/* The same, but it stops reading and fails once past `limit` bytes. */
bool file_read_text_within(const char *path, size_t limit, struct buffer *text, struct error *err);
