/* Where results go. Every failed write becomes an error. */
#pragma once

#include <stdio.h>

#include "base/disk.h"
#include "base/log.h"

bool output_flush_standard(struct error *err);

/* Writes text that is not ours, and flushes. A terminal gets no control character but newlines and tabs, and anything
 * else gets every byte. The text must not end within a character. */
void output_text(FILE *stream, const char *text, size_t length);

/* Sends an escape sequence, if the stream is a terminal that knows them. */
void output_control(FILE *stream, const char *sequence);

/* Start from a zeroed `progress`. The first call's `done` is what the prefix cache gave. */
void output_prompt_progress(struct progress *progress, size_t done, size_t total);

/* A result file. It replaces the old one only when it is complete, so a run that fails destroys nothing. */
struct output {
    const char *path; /* NULL unless it is open */
    struct new_file file;
    size_t written;
    /* Instead, for what cannot be replaced: a pipe, a device or a link. The first write empties it. */
    FILE *stream;
};

/* "-" is standard output. */
bool output_open(struct output *output, const char *path, struct error *err);
bool output_write(struct output *output, const void *bytes, size_t length, struct error *err);

/* Returns whether both the work (`ok`) and the file succeeded. Accepts a zeroed struct. */
bool output_close(struct output *output, bool ok, struct error *err);
