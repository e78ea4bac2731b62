#include "format/file_name.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/disk.h"
#include "base/numbers.h"

bool file_name_starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

bool file_name_begins_type(const char *text)
{
    static const char *const starts[] = {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (file_name_starts_with(text, starts[i]) && isdigit((unsigned char)text[strlen(starts[i])]))
            return true;
    return false;
}

bool file_name_is_model(const char *path)
{
    const char *name = path_last_part(path);
    return path_ends_with(name, ".gguf") && !strcasestr(path, "mmproj") && !file_name_is_draft_sidecar(path) &&
           !file_name_starts_with(path, "mtp/") && !file_name_starts_with(name, "imatrix") &&
           !path_ends_with(name, ".imatrix.gguf");
}

bool file_name_is_draft_sidecar(const char *path)
{
    return file_name_starts_with(path_last_part(path), DRAFT_SIDECAR_PREFIX) && path_ends_with(path, ".gguf");
}
