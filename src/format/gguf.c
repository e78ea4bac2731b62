#include "format/gguf.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "format/gguf_extents.h"
#include "format/gguf_shard.h"

struct gguf {
    struct gguf_shard *shards; /* with room for one more, since they must not move */
    int shard_count;
    struct gguf_tensor *tensors;        /* of all shards, in order */
    const struct gguf_tensor **by_name; /* the same, sorted */
    size_t tensor_count;
};

/* What a shard's keys say about its set. */
struct split {
    int64_t index, count, tensors;
};

#define SHARD_SUFFIX "-%05d-of-%05d.gguf"

bool gguf_parse_shard_name(const char *name, struct gguf_shard_name *out)
{
    static const char pattern[] = "-#####-of-#####.gguf";
    const size_t length = strlen(name);
    if (length < strlen(pattern))
        return false;
    const char *suffix = name + length - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '#' ? !isdigit((unsigned char)suffix[i]) : suffix[i] != pattern[i])
            return false;
    *out = (struct gguf_shard_name){.stem_length = (int)(suffix - name),
                                    .number = (int)strtol(suffix + strlen("-"), NULL, 10),
                                    .count = (int)strtol(suffix + strlen("-#####-of-"), NULL, 10)};
    return true;
}

/* A file without split keys is a set of one, and so is a merged file, whose count is 0. */
static bool read_split(const struct gguf_shard *shard, struct split *split, struct error *err)
{
    if (!gguf_integer(gguf_shard_find(shard, "split.count"), 0, &split->count) || split->count <= 1) {
        *split = (struct split){.count = 1, .tensors = (int64_t)shard->tensor_count};
        return true;
    }
    if (gguf_integer(gguf_shard_find(shard, "split.no"), 0, &split->index) &&
        gguf_integer(gguf_shard_find(shard, "split.tensors.count"), 0, &split->tensors) && split->count <= UINT16_MAX &&
        split->index >= 0 && split->index < split->count)
        return true;
    return error_set(err, ERROR_BAD_MODEL,
                     "%s: split.count is %" PRId64 ", but split.no or split.tensors.count is absent or does not fit "
                     "it" GGUF_MISWRITTEN,
                     shard->file.path, split->count);
}

/* Writes the set's path up to the shard number. A link of any name may lead to a shard. */
static bool find_stem(const char *path, const struct split *split, char stem[MAX_PATH_BYTES], struct error *err)
{
    struct gguf_shard_name name;
    snprintf(stem, MAX_PATH_BYTES, "%s", gguf_parse_shard_name(path, &name) ? path : path_resolve(path).text);
    if (!gguf_parse_shard_name(stem, &name) || name.number != split->index + 1 || name.count != split->count)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s is shard %d of %d, so its name must end in " SHARD_SUFFIX " for the others to be found; "
                         "restore the names that the shards were downloaded with",
                         path, (int)split->index + 1, (int)split->count, (int)split->index + 1, (int)split->count);
    stem[name.stem_length] = '\0';
    return true;
}

struct shard_path {
    char text[MAX_PATH_BYTES + 32];
};

static struct shard_path shard_path(const char *stem, int index, int count)
{
    struct shard_path path;
    snprintf(path.text, sizeof path.text, "%s" SHARD_SUFFIX, stem, index + 1, count);
    return path;
}

static bool check_all_present(const char *stem, int count, struct error *err)
{
    int first = 0, missing = 0;
    for (int i = 0; i < count; i++)
        if (!disk_exists(shard_path(stem, i, count).text) && errno == ENOENT && missing++ == 0)
            first = i;
    if (missing == 1)
        return error_set(err, ERROR_BAD_MODEL, "shard %d of %d is missing: %s; download it into the same folder",
                         first + 1, count, shard_path(stem, first, count).text);
    if (missing > 1)
        return error_set(err, ERROR_BAD_MODEL,
                         "%d of %d shards are missing, the first being %s; download them into the same folder", missing,
                         count, shard_path(stem, first, count).text);
    return true;
}

static bool open_member(struct gguf_shard *shard, const char *path, struct split expected, struct error *err)
{
    struct split split;
    if (!gguf_shard_open(shard, path, err) || !read_split(shard, &split, err))
        return false;
    if (split.index == expected.index && split.count == expected.count && split.tensors == expected.tensors)
        return true;
    return error_set(err, ERROR_BAD_MODEL,
                     "%s is shard %d of %d of a model with %" PRId64 " tensors, but should be shard %d of %d of one "
                     "with %" PRId64 "; the shards are of different sets, so download them again from one place",
                     path, (int)split.index + 1, (int)split.count, split.tensors, (int)expected.index + 1,
                     (int)expected.count, expected.tensors);
}

static size_t count_tensors(const struct gguf *gguf)
{
    size_t total = 0;
    for (int i = 0; i < gguf->shard_count; i++)
        total += gguf->shards[i].tensor_count;
    return total;
}

/* Replaces the one shard that the user named with the whole of its set. */
static bool open_set(struct gguf *gguf, const char *path, struct split split, struct error *err)
{
    char stem[MAX_PATH_BYTES];
    const uint16_t count = (uint16_t)split.count;
    if (!find_stem(path, &split, stem, err) || !check_all_present(stem, count, err))
        return false;
    struct gguf_shard *shards = calloc(count + 1, sizeof *shards);
    if (!shards)
        return error_no_memory(err, "the shards");
    gguf_shard_close(gguf->shards);
    free(gguf->shards);
    *gguf = (struct gguf){.shards = shards, .shard_count = count};
    for (int i = 0; i < count; i++) {
        split.index = i;
        if (!open_member(&shards[i], shard_path(stem, i, count).text, split, err))
            return false;
    }
    if ((int64_t)count_tensors(gguf) != split.tensors)
        return error_set(err, ERROR_BAD_MODEL,
                         "%s: the %d shards hold %zu tensors, but split.tensors.count is %" PRId64
                         "; the shards are of different sets, so download them again from one place",
                         gguf_path(gguf), count, count_tensors(gguf), split.tensors);
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(const struct gguf_tensor *const *)a)->name, (*(const struct gguf_tensor *const *)b)->name);
}

static bool check_unique(const struct gguf *gguf, struct error *err)
{
    for (size_t i = 1; i < gguf->tensor_count; i++) {
        const struct gguf_tensor *a = gguf->by_name[i - 1], *b = gguf->by_name[i];
        if (strcmp(a->name, b->name) != 0)
            continue;
        if (a->file == b->file)
            return error_set(err, ERROR_BAD_MODEL, "%s: tensor %s appears twice" GGUF_MISWRITTEN, a->file->path,
                             a->name);
        return error_set(err, ERROR_BAD_MODEL,
                         "tensor %s appears twice, in %s and in %s; the shards are of different sets, so download "
                         "them again from one place",
                         a->name, a->file->path, b->file->path);
    }
    return true;
}

static bool index_tensors(struct gguf *gguf, struct error *err)
{
    const size_t total = count_tensors(gguf);
    gguf->tensors = calloc(total + 1, sizeof *gguf->tensors);
    gguf->by_name = calloc(total + 1, sizeof(struct gguf_tensor *));
    if (!gguf->tensors || !gguf->by_name)
        return error_no_memory(err, "the tensor table");
    for (int i = 0; i < gguf->shard_count; i++)
        for (size_t j = 0; j < gguf->shards[i].tensor_count; j++)
            gguf->tensors[gguf->tensor_count++] = gguf->shards[i].tensors[j];
    for (size_t i = 0; i < total; i++)
        gguf->by_name[i] = &gguf->tensors[i];
    qsort(gguf->by_name, total, sizeof(struct gguf_tensor *), compare_names);
    return check_unique(gguf, err);
}

static bool open_shards(struct gguf *gguf, const char *path, const char *supplement, struct error *err)
{
    gguf->shards = calloc(2, sizeof *gguf->shards);
    if (!gguf->shards)
        return error_no_memory(err, path);
    gguf->shard_count = 1;
    struct split split;
    if (!gguf_shard_open(gguf->shards, path, err) || !read_split(gguf->shards, &split, err))
        return false;
    if (split.count > 1 && !open_set(gguf, path, split, err))
        return false;
    if (supplement && !gguf_shard_open(&gguf->shards[gguf->shard_count++], supplement, err))
        return false;
    return index_tensors(gguf, err);
}

struct gguf *gguf_open_with(const char *path, const char *supplement, struct error *err)
{
    struct gguf *gguf = calloc(1, sizeof *gguf);
    if (gguf ? open_shards(gguf, path, supplement, err) : error_no_memory(err, path))
        return gguf;
    gguf_close(gguf);
    return NULL;
}

struct gguf *gguf_open(const char *path, struct error *err)
{
    return gguf_open_with(path, NULL, err);
}

void gguf_close(struct gguf *gguf)
{
    if (!gguf)
        return;
    for (int i = 0; i < gguf->shard_count; i++)
        gguf_shard_close(&gguf->shards[i]);
    free(gguf->shards);
    free(gguf->tensors);
    free(gguf->by_name);
    free(gguf);
}

const char *gguf_path(const struct gguf *gguf)
{
    return gguf->shards[0].file.path;
}

int gguf_shard_count(const struct gguf *gguf)
{
    return gguf->shard_count;
}

const struct mapped_file *gguf_shard_file(const struct gguf *gguf, int index)
{
    return &gguf->shards[index].file;
}

const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key)
{
    return gguf_shard_find(&gguf->shards[0], key);
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name)
{
    const struct gguf_tensor *wanted = &(struct gguf_tensor){.name = name};
    const struct gguf_tensor **found =
        bsearch(&wanted, gguf->by_name, gguf->tensor_count, sizeof(struct gguf_tensor *), compare_names);
    return found ? *found : NULL;
}

size_t gguf_value_count(const struct gguf *gguf)
{
    return gguf->shards[0].value_count;
}

const struct gguf_value *gguf_value_at(const struct gguf *gguf, size_t index)
{
    return &gguf->shards[0].values[index];
}

size_t gguf_tensor_count(const struct gguf *gguf)
{
    return gguf->tensor_count;
}

const struct gguf_tensor *gguf_tensor_at(const struct gguf *gguf, size_t index)
{
    return &gguf->tensors[index];
}
