/* What the publishers of GGUF files say in their names. Case does not matter, except in the ending. */
#pragma once

#include <stdbool.h>

#define DRAFT_SIDECAR_PREFIX "mtp-"
#define NGRAM_TABLE_PREFIX "ple-"
#define TOWER_WORD "mmproj"
#define WITHOUT_TABLE_PREFIX "no-ple-"

enum file_role {
    FILE_MODEL,
    FILE_DOUBTFUL,      /* named like a drafter, which whole models may be too, or like a second copy */
    FILE_DRAFT_SIDECAR, /* a model's draft (MTP) layer */
    FILE_NGRAM_TABLE,   /* of a model that was converted without it */
    FILE_TOWER,         /* a model's vision tower */
    FILE_OTHER,         /* another kind of drafter, an importance matrix, or no GGUF file */
};

/* `path` is relative to a repository, or a name alone. */
enum file_role file_name_role(const char *path);

bool file_name_is_gguf(const char *path);

bool file_name_starts_with(const char *text, const char *start);

/* Whether `text` begins like a type, such as Q4_K_M, IQ4_XS or BF16. */
bool file_name_begins_type(const char *text);
