#include "model/file_digest.h"

#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/numbers.h"

#define PIECE_BYTES MIB
#define RECORD_VERSION 1

struct record {
    uint64_t version;
    struct file_stamp stamp;
    struct fingerprint digest;
};
_Static_assert(sizeof(struct record) == 56, "a record is stored as it lies in memory");

static struct path record_path(const struct mapped_file *file)
{
    const struct path resolved = path_resolve(file->path);
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, resolved.text, strlen(resolved.text));
    const struct fingerprint name = hasher_finish(&hasher);
    return path_of_own_file("XDG_CACHE_HOME", ".cache", path_format("digests/%s", fingerprint_text(&name).text).text);
}

bool file_digest_recall(const struct mapped_file *file, const struct file_stamp *stamp, struct fingerprint *digest)
{
    struct error absent;
    struct mapped_file stored = {0};
    struct record record;
    const bool known = file_map(&stored, record_path(file).text, &absent) && stored.size == sizeof record &&
                       file_read(&stored, stored.data, sizeof record, &record, &absent) &&
                       record.version == RECORD_VERSION && file_stamps_equal(&record.stamp, stamp);
    file_unmap(&stored);
    if (known)
        *digest = record.digest;
    return known;
}

void file_digest_remember(const struct mapped_file *file, const struct file_stamp *stamp,
                          const struct fingerprint *digest)
{
    const struct path path = record_path(file);
    const struct record record = {RECORD_VERSION, *stamp, *digest};
    struct error ignored;
    struct new_file stored;
    if (disk_make_parents(path.text, &ignored) && new_file_create(&stored, path.text, &ignored))
        new_file_finish(&stored, disk_write(stored.descriptor, path.text, &record, sizeof record, 0, &ignored),
                        &ignored);
}

bool file_digest_compute(const struct mapped_file *file, bool spares_cache, digest_progress_fn *on_progress,
                         void *context, struct fingerprint *digest, struct error *err)
{
    uint8_t *piece = malloc(PIECE_BYTES);
    bool ok = piece || error_no_memory(err, "the model's identity");
    struct hasher hasher;
    hasher_start(&hasher);
    for (size_t done = 0, bytes = 0; ok && done < file->size; done += bytes) {
        ok = on_progress(context, bytes, err);
        bytes = MIN(PIECE_BYTES, file->size - done);
        ok = ok && file_read(file, file->data + done, bytes, piece, err);
        if (ok)
            hasher_add(&hasher, piece, bytes);
        if (spares_cache)
            file_forget(file, file->data + done, bytes);
    }
    free(piece);
    *digest = hasher_finish(&hasher);
    return ok;
}
