/* The fingerprint of every byte of a file. Reading a model takes minutes, so the result is remembered in the user's
 * cache folder, for as long as the file keeps its stamp. */
#pragma once

#include "base/file.h"
#include "base/fingerprint.h"

bool file_digest_recall(const struct mapped_file *file, const struct file_stamp *stamp, struct fingerprint *digest);

/* A folder that cannot be written only costs the next start its time. */
void file_digest_remember(const struct mapped_file *file, const struct file_stamp *stamp,
                          const struct fingerprint *digest);

/* Comes before each piece, with the bytes of the last one. Returns false to give up, having set `err`. */
typedef bool digest_progress_fn(void *context, size_t bytes, struct error *err);

/* With `spares_cache`, what was read leaves the system's cache again, where it would push out what is in use. */
bool file_digest_compute(const struct mapped_file *file, bool spares_cache, digest_progress_fn *on_progress,
                         void *context, struct fingerprint *digest, struct error *err);
