/* Read-only files, both mapped and readable by offset. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct mapped_file {
    char *path;
    const uint8_t *data; /* NULL if the file is empty */
    size_t size;
    int descriptor;
    bool in_ram; /* as in tmpfs: the available RAM has been reduced by it, and reading it takes no more */
};

bool file_map(struct mapped_file *file, const char *path, struct error *err);

/* Accepts a zeroed struct. */
void file_unmap(struct mapped_file *file);

/* Fails while the file has another size than was mapped, as when it is being overwritten. Any thread may call it. */
bool file_check_size(const struct mapped_file *file, struct error *err);

/* Copies the bytes that lie at `source` in the mapping without touching it, so they do not count as the process's
 * memory and a disk error is a message rather than a signal. Any thread may call it. */
bool file_read(const struct mapped_file *file, const uint8_t *source, size_t bytes, void *destination,
               struct error *err);

/* Starts reading a range from disk and returns at once. */
void file_prefetch(const struct mapped_file *file, const uint8_t *source, size_t bytes);

/* Drops a range from the system's cache, as far as nobody has it mapped. */
void file_forget(const struct mapped_file *file, const uint8_t *source, size_t bytes);
