/* Which side-car, a file mtp-*.gguf with a draft layer, goes with a model. Only names are read, so the file may yet
 * prove not to fit.
 *
 * It lies in the model's folder, in MTP/ there, or in MTP/ of the folder above, since shards are published in a folder
 * named after their type. One whose name is more like that of another model nearby belongs to that model. Of the rest,
 * the likest name wins, then a `shared` file, which lacks a copy of the model's head, then Q8_0, then Q4_K_M. */
#pragma once

#include <stddef.h>

/* Returns a path that the caller frees, or NULL if there is no side-car. */
char *sidecar_find(const char *model_path);

/* The same choice among `paths`, which are written like `model_path`. Returns an index, or `count` for none. */
size_t sidecar_choose(const char *model_path, const char *const *paths, size_t count);
