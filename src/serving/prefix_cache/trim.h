/* Makes room in the cache's folder. As in RAM, the checkpoint of least worth goes first, and with it the pages that no
 * other has. Its worth is the tokens that would be read again without it, over one more than the checkpoints that
 * have been used since. Files that no checkpoint of this version claims go by their age. */
#pragma once

#include "serving/prefix_cache/entry.h"

/* Leaves at most `limit` bytes of entries. The pages of `newcomer`, which may be NULL, stay. */
bool trim_folder(const char *folder, size_t limit, const struct entry *newcomer, struct error *err);
