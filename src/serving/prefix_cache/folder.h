/* The cache's folder on disk, which other processes and other models may share. Nobody locks it, so a process that is
 * stopped holds up no other. */
#pragma once

#include "serving/prefix_cache/entry.h"
#include "serving/prefix_cache/tree.h"

struct folder {
    const char *path;
    size_t limit; /* of the bytes in all its entries */
    size_t state_bytes, page_bytes;

    /* What the draft layer's indexer has at the end of each. Version 1 went without it for some side-cars. */
    size_t draft_state_bytes, draft_page_bytes;
};

/* Creates it if need be, and trims it to its limit. */
bool folder_prepare(const struct folder *folder, struct error *err);

/* Writes those of the checkpoint's files that are missing, making room first, and marks all as just used. One that
 * exceeds the limit by itself is an error. Any thread may call it. */
bool folder_store(const struct folder *folder, const struct fingerprint *model, const struct checkpoint *checkpoint,
                  struct error *err);

/* Fills a reserved checkpoint from a stored one, which may go on further if there is no state. A page that fails is
 * deleted with those after it, so that they get written anew. */
bool folder_load(const struct folder *folder, const struct entry *stored, struct checkpoint *checkpoint,
                 struct error *err);
