#include "format/file_name.h"

#include <ctype.h>
#include <string.h>

#include "base/disk.h"
#include "base/numbers.h"
#include "base/text.h"

/* Unsloth gives it to second copies of a model, so that downloaders pass them over. */
#define HIDDEN_ENDING ".gguf_file"

bool file_name_is_gguf(const char *path)
{
    return path_ends_with(path, ".gguf") || path_ends_with(path, HIDDEN_ENDING);
}

bool file_name_starts_with(const char *text, const char *start)
{
    return text_equal_caseless_within(text, start, strlen(start));
}

static bool begins_quantised_type(const char *text)
{
    static const char *const starts[] = {"Q", "IQ", "TQ", "MXFP", "NVFP"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (file_name_starts_with(text, starts[i]) && isdigit((unsigned char)text[strlen(starts[i])]))
            return true;
    return false;
}

bool file_name_begins_type(const char *text)
{
    static const char *const floats[] = {"F", "BF", "FP"};
    for (size_t i = 0; i < COUNT_OF(floats); i++)
        if (file_name_starts_with(text, floats[i]) && isdigit((unsigned char)text[strlen(floats[i])]))
            return true;
    return begins_quantised_type(text);
}

static bool begins_word(const char *text, const char *at)
{
    return at == text || !isalnum((unsigned char)at[-1]);
}

/* A version number may follow the word. */
static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = text_find_caseless(at, word)); at++)
        if (begins_word(text, at) && !isalpha((unsigned char)at[strlen(word)]))
            return true;
    return false;
}

/* Models that were quantised with such a matrix say so too, beside their type. */
static bool is_importance_matrix(const char *path)
{
    const char *name = path_last_part(path);
    if (file_name_starts_with(name, "imatrix") || path_ends_with(name, ".imatrix.gguf"))
        return true;
    for (const char *at = path; *at; at++)
        if (begins_word(path, at) && begins_quantised_type(at))
            return false;
    return text_find_caseless(name, "imatrix");
}

static bool is_unused_companion(const char *path)
{
    return text_find_caseless(path, TOWER_WORD) || has_word(path, "dflash") || has_word(path, "dspark") ||
           has_word(path, "eagle3") || is_importance_matrix(path);
}

enum file_role file_name_role(const char *path)
{
    const char *name = path_last_part(path);
    if (path_ends_with(name, ".gguf") && text_find_caseless(name, TOWER_WORD))
        return FILE_TOWER;
    if (!file_name_is_gguf(name) || is_unused_companion(path))
        return FILE_OTHER;
    if (path_ends_with(name, HIDDEN_ENDING))
        return FILE_DOUBTFUL;
    if (file_name_starts_with(name, DRAFT_SIDECAR_PREFIX))
        return FILE_DRAFT_SIDECAR;
    if (file_name_starts_with(name, NGRAM_TABLE_PREFIX))
        return FILE_NGRAM_TABLE;
    if (file_name_starts_with(path, "mtp/") || text_find_caseless(path, "/mtp/"))
        return FILE_OTHER;
    /* In capitals, MTP marks a whole model that includes its draft layer. */
    const bool is_doubtful = strstr(name, DRAFT_SIDECAR_PREFIX) || has_word(path, "eagle") || has_word(path, "draft");
    return is_doubtful ? FILE_DOUBTFUL : FILE_MODEL;
}
