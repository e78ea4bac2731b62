/* The checkpoints on disk, as the engine's thread sees them: an index to search, and a thread that writes. Once it is
 * open, trouble with the disk is only ever a warning. */
#pragma once

#include "engine/cache/folder.h"

struct archive;

struct archive *archive_open(const struct folder *folder, struct error *err);

/* Finishes writing. Accepts NULL. */
void archive_close(struct archive *archive);

/* Has a confirmed checkpoint written, or marked as used. It is busy until then. */
void archive_store(struct archive *archive, struct checkpoint *checkpoint);

/* Waits until all is written. */
void archive_flush(struct archive *archive);

/* Whether a stored checkpoint raises match->usable. */
bool archive_find(struct archive *archive, struct match *match);

/* Deletes the best that the last search found. */
void archive_discard(struct archive *archive);

/* Fills a reserved checkpoint from the best that the last search found. If that fails, it is not found again. */
bool archive_load(struct archive *archive, struct checkpoint *checkpoint);
