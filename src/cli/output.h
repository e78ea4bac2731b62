/* Where results go. Every failed write becomes an error. */
#pragma once

#include <stdio.h>

#include "base/error.h"

bool output_flush_standard(struct error *err);

/* Sends an escape sequence, if the stream is a terminal that knows them. */
void output_control(FILE *stream, const char *sequence);

/* A result file. What it held before stays until the first write, so a run that fails early destroys nothing. */
struct output {
    const char *path;
    FILE *stream;
    bool created, written;
};

/* "-" is standard output. */
bool output_open(struct output *output, const char *path, struct error *err);
bool output_write(struct output *output, const void *bytes, size_t length, struct error *err);

/* Returns whether both the work (`ok`) and the file succeeded, and if not, removes a file that output_open created.
 * Accepts a zeroed struct. */
bool output_close(struct output *output, bool ok, struct error *err);
