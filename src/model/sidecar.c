#include "model/sidecar.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "base/disk.h"
#include "base/numbers.h"
#include "format/file_name.h"

#define FOLDER "MTP"
#define SEPARATORS "-_. "
#define PREFERENCES 6 /* the number of values that preference_of has */

/* Whether a word of a side-car's name, and those after it, say how it is stored rather than whose it is. */
static bool describes_storage(const char *word)
{
    return file_name_begins_type(word) || file_name_starts_with(word, "shared") || file_name_starts_with(word, "UD-") ||
           strcmp(word, "gguf") == 0;
}

static const char *next_word(const char *word)
{
    word += strcspn(word, SEPARATORS);
    return word + strspn(word, SEPARATORS);
}

/* The number of words with which both names begin. */
static int likeness(const char *sidecar, const char *model)
{
    const char *ours = path_last_part(sidecar) + strlen(DRAFT_SIDECAR_PREFIX), *theirs = path_last_part(model);
    int words = 0;
    for (; *ours && !describes_storage(ours); ours = next_word(ours), theirs = next_word(theirs), words++) {
        const size_t length = strcspn(ours, SEPARATORS);
        if (length != strcspn(theirs, SEPARATORS) || strncasecmp(ours, theirs, length) != 0)
            break;
    }
    return words;
}

static bool lies_near(const char *sidecar, const char *model)
{
    const struct path folder = path_folder(sidecar), home = path_folder(model), above = path_folder(folder.text);
    return strcmp(folder.text, home.text) == 0 ||
           (strcmp(path_last_part(folder.text), FOLDER) == 0 &&
            (strcmp(above.text, home.text) == 0 || strcmp(above.text, path_folder(home.text).text) == 0));
}

static bool belongs_to_another(const char *sidecar, const char *model, const char *const *paths, size_t count)
{
    const int own = likeness(sidecar, model);
    for (size_t i = 0; i < count; i++)
        if (file_name_is_model(path_last_part(paths[i])) && likeness(sidecar, paths[i]) > own)
            return true;
    return false;
}

static int preference_of(const char *sidecar)
{
    const char *name = path_last_part(sidecar);
    const int type = strcasestr(name, "Q8_0") ? 2 : strcasestr(name, "Q4_K_M") ? 1 : 0;
    return type + (strcasestr(name, "shared") ? PREFERENCES / 2 : 0);
}

size_t sidecar_choose(const char *model_path, const char *const *paths, size_t count)
{
    size_t best = count;
    int best_rank = 0;
    for (size_t i = 0; i < count; i++) {
        if (!file_name_is_draft_sidecar(paths[i]) || !lies_near(paths[i], model_path) ||
            belongs_to_another(paths[i], model_path, paths, count))
            continue;
        const int rank = likeness(paths[i], model_path) * PREFERENCES + preference_of(paths[i]);
        if (best == count || rank > best_rank || (rank == best_rank && strcmp(paths[i], paths[best]) < 0)) {
            best = i;
            best_rank = rank;
        }
    }
    return best;
}

/* Appends the path of each GGUF file with its NUL, and returns how many. */
static size_t list_folder(const char *folder, struct buffer *names)
{
    DIR *directory = opendir(folder);
    if (!directory)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        const struct path path = path_format("%s/%s", folder, entry->d_name);
        if (path_ends_with(path.text, ".gguf") && disk_has_file(path.text, NULL)) {
            buffer_append(names, path.text, strlen(path.text) + 1);
            count++;
        }
    }
    closedir(directory);
    return count;
}

static char *choose_listed(const char *model_path, const char *names, size_t count)
{
    const char **paths = calloc(count, sizeof *paths);
    if (!paths)
        return NULL;
    for (size_t i = 0; i < count; i++, names += strlen(names) + 1)
        paths[i] = names;
    const size_t best = sidecar_choose(model_path, paths, count);
    char *path = best < count ? strdup(paths[best]) : NULL;
    free(paths);
    return path;
}

char *sidecar_find(const char *model_path)
{
    /* Only the folder is resolved: in the hub's cache the file is a link to a blob that has no telling name. */
    struct path home;
    if (!realpath(path_folder(model_path).text, home.text))
        return NULL;
    const struct path above = path_folder(home.text);
    const struct path folders[] = {home, path_format("%s/" FOLDER, home.text), above,
                                   path_format("%s/" FOLDER, above.text)};
    struct buffer names = {0};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        count += list_folder(folders[i].text, &names);
    const struct path model = path_format("%s/%s", home.text, path_last_part(model_path));
    char *path = count && !names.failed ? choose_listed(model.text, names.data, count) : NULL;
    buffer_free(&names);
    return path;
}
