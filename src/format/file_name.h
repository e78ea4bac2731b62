/* What the publishers of GGUF files say in their names. Case does not matter, except in the ending. */
#pragma once

#include <stdbool.h>

bool file_name_starts_with(const char *text, const char *start);

/* Whether `text` begins like a type, such as Q4_K_M, IQ4_XS or BF16. */
bool file_name_begins_type(const char *text);

/* Vision and draft side-cars and importance matrices are no models. `path` is relative to a repository or a folder. */
bool file_name_is_model(const char *path);

#define DRAFT_SIDECAR_PREFIX "mtp-"

bool file_name_is_draft_sidecar(const char *path);
