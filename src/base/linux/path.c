#include "base/path.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static_assert(MAX_PATH_BYTES >= PATH_MAX, "realpath fills a struct path");

const char *path_last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct path path_folder(const char *path)
{
    const int length = (int)(path_last_part(path) - path);
    return length ? path_format("%.*s", length > 1 ? length - 1 : 1, path) : path_format(".");
}

struct path path_of_own_file(const char *variable, const char *usual_folder, const char *name)
{
    const char *folder = getenv(variable), *home = getenv("HOME");
    if (folder && *folder)
        return path_format("%s/strata/%s", folder, name);
    return path_format("%s/%s/strata/%s", home ? home : "", usual_folder, name);
}

struct path path_resolve(const char *path)
{
    struct path resolved;
    return realpath(path, resolved.text) ? resolved : path_format("%s", path);
}
