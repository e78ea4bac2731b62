/* A file's modification time is that of its last use, and using a checkpoint uses its pages. So deleting the oldest
 * files first never takes a page from a checkpoint that stays, and no process needs to count references. */
#include "engine/cache/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log.h"
#include "base/numbers.h"
#include "device/operations.h"

struct listed_file {
    char name[96];
    enum entry_kind kind;
    size_t bytes;
    struct timespec used;
};

static struct entry checkpoint_entry(const struct folder *folder, const int32_t *tokens, size_t length)
{
    return (struct entry){ENTRY_CHECKPOINT, folder->model, .tokens = tokens, .count = length,
                          .payload_bytes = folder->state_bytes};
}

/* Turns the entry of page `index - 1`, if there is one, into that of page `index`. */
static void next_page(const struct folder *folder, const int32_t *tokens, size_t length, int index, struct entry *page)
{
    const size_t first = (size_t)index * PAGE_TOKENS;
    const struct fingerprint previous = index ? entry_fingerprint(page) : (struct fingerprint){0};
    *page = (struct entry){ENTRY_PAGE,        folder->model, previous, tokens + first, MIN(length - first, PAGE_TOKENS),
                           folder->page_bytes};
}

/* Closing the folder releases the lock. Where there are no locks, two writers can at worst exceed the limit. */
static DIR *open_locked(const struct folder *folder, struct error *err)
{
    DIR *listing = NULL;
    if (mkdir(folder->path, S_IRWXU) == 0 || errno == EEXIST)
        listing = opendir(folder->path);
    if (!listing) {
        error_record(err, ERROR_IO, "cannot use %s as --cache-dir: %s", folder->path, strerror(errno));
        return NULL;
    }
    while (flock(dirfd(listing), LOCK_EX) != 0 && errno == EINTR)
        continue;
    return listing;
}

static void list_files(DIR *listing, struct buffer *files)
{
    for (const struct dirent *item; (item = readdir(listing));) {
        struct listed_file file = {0};
        struct stat status;
        const size_t length = strlen(item->d_name);
        if (length >= sizeof file.name || !entry_parse_name(item->d_name, &file.kind) ||
            fstatat(dirfd(listing), item->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
            continue;
        memcpy(file.name, item->d_name, length);
        file.bytes = (size_t)status.st_size;
        file.used = status.st_mtim;
        buffer_append(files, &file, sizeof file);
    }
}

/* At equal times, checkpoints go before pages. */
static int oldest_first(const void *first, const void *second)
{
    const struct listed_file *a = first, *b = second;
    if (a->used.tv_sec != b->used.tv_sec)
        return a->used.tv_sec < b->used.tv_sec ? -1 : 1;
    if (a->used.tv_nsec != b->used.tv_nsec)
        return a->used.tv_nsec < b->used.tv_nsec ? -1 : 1;
    return (int)a->kind - (int)b->kind;
}

/* Leaves at most `limit` bytes, and room for one more checkpoint. */
static bool trim(DIR *listing, size_t limit, struct error *err)
{
    struct buffer list = {0};
    list_files(listing, &list);
    struct listed_file *files = (void *)list.data;
    const size_t count = list.failed ? 0 : list.length / sizeof *files;
    size_t bytes = 0, checkpoints = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += files[i].bytes;
        checkpoints += files[i].kind == ENTRY_CHECKPOINT;
    }
    if (count)
        qsort(files, count, sizeof *files, oldest_first);
    for (size_t i = 0; i < count && (bytes > limit || checkpoints >= MAX_CHECKPOINTS); i++) {
        unlinkat(dirfd(listing), files[i].name, 0);
        bytes -= files[i].bytes;
        checkpoints -= files[i].kind == ENTRY_CHECKPOINT;
    }
    const bool ok = !list.failed || error_no_memory(err, "the list of saved conversations");
    buffer_free(&list);
    return ok;
}

bool folder_prepare(const struct folder *folder, struct error *err)
{
    /* Without its closing slashes, the folder is not among its own parents, which are not private. */
    int length = (int)strlen(folder->path);
    while (length > 1 && folder->path[length - 1] == '/')
        length--;
    DIR *listing =
        disk_make_parents(path_format("%.*s", length, folder->path).text, err) ? open_locked(folder, err) : NULL;
    if (!listing)
        return false;
    const bool ok = trim(listing, folder->limit, err);
    closedir(listing);
    return ok;
}

struct storing {
    const struct folder *folder;
    DIR *listing;
    struct timespec times[2];
    size_t all_bytes, missing_bytes;
    bool writes; /* otherwise what is missing is only counted */
};

static bool touch(const struct storing *s, const struct entry *entry)
{
    return utimensat(dirfd(s->listing), entry_name(entry).text, s->times, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool visit(struct storing *s, const struct entry *entry, const void *payload, struct error *err)
{
    s->all_bytes += entry_file_bytes(entry);
    if (touch(s, entry))
        return true;
    s->missing_bytes += entry_file_bytes(entry);
    if (!s->writes)
        return true;
    if (!entry_write(s->folder->path, entry, payload, err))
        return false;
    touch(s, entry);
    return true;
}

/* The checkpoint comes last, so that it never appears without its pages. */
static bool visit_all(struct storing *s, const struct checkpoint *checkpoint, struct error *err)
{
    struct entry entry;
    for (int i = 0; i < checkpoint->page_count; i++) {
        next_page(s->folder, checkpoint->tokens, checkpoint->length, i, &entry);
        if (!visit(s, &entry, checkpoint->pages[i]->data, err))
            return false;
    }
    entry = checkpoint_entry(s->folder, checkpoint->tokens, checkpoint->length);
    return visit(s, &entry, checkpoint->state, err);
}

static bool store_locked(struct storing *s, const struct checkpoint *checkpoint, struct error *err)
{
    if (!visit_all(s, checkpoint, err))
        return false;
    if (s->missing_bytes == 0)
        return true;
    if (s->all_bytes > s->folder->limit)
        return error_set(err, ERROR_IO, "its %zu tokens need %s, but --cache-disk is %s", checkpoint->length,
                         size_text(s->all_bytes).text, size_text(s->folder->limit).text);
    s->writes = true;
    return trim(s->listing, s->folder->limit - s->missing_bytes, err) &&
           disk_check_space(s->folder->path, s->missing_bytes, "it", err) && visit_all(s, checkpoint, err);
}

bool folder_store(const struct folder *folder, const struct checkpoint *checkpoint, struct error *err)
{
    struct storing s = {folder, .listing = open_locked(folder, err)};
    if (!s.listing)
        return false;
    timespec_get(&s.times[0], TIME_UTC);
    s.times[1] = s.times[0];
    const bool ok = store_locked(&s, checkpoint, err);
    closedir(s.listing);
    return ok;
}

bool folder_delete(const struct folder *folder, const char *name)
{
    return unlink(path_format("%s/%s", folder->path, name).text) == 0;
}

bool folder_load(const struct folder *folder, const struct token_list *stored, struct checkpoint *checkpoint,
                 struct error *err)
{
    struct entry entry;
    bool ok = true;
    for (int i = 0; i < checkpoint->page_count; i++) {
        struct cached_page *page = checkpoint->pages[i];
        next_page(folder, stored->ids, stored->count, i, &entry);
        ok = ok && (page->filled || entry_read(folder->path, &entry, page->data, err));
        if (ok)
            page->filled = true;
        else
            folder_delete(folder, entry_name(&entry).text);
    }
    entry = checkpoint_entry(folder, stored->ids, stored->count);
    return ok && entry_read(folder->path, &entry, checkpoint->state, err);
}
