#include "hub/pull/listing.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "format/json_file.h"

#define MAX_PAGE_BYTES (64 * MIB)
#define MAX_PAGES 1000
#define MAX_FILE_PATH_BYTES 1024
#define MAX_FILE_BYTES ((size_t)1 << 50)
#define MAX_DEPTH 8

static bool add_file(struct hub_listing *listing, const char *path, struct hub_file file, struct error *err)
{
    if (listing->count == listing->capacity) {
        struct hub_file *files = realloc(listing->files, (2 * listing->count + 16) * sizeof *files);
        if (!files)
            return error_no_memory(err, "the list of files");
        listing->files = files;
        listing->capacity = 2 * listing->count + 16;
    }
    file.path = strdup(path);
    if (file.path)
        listing->files[listing->count++] = file;
    return file.path || error_no_memory(err, "the list of files");
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct hub_file *)a)->path, ((const struct hub_file *)b)->path);
}

static void sort_files(struct hub_listing *listing)
{
    if (listing->count)
        qsort(listing->files, listing->count, sizeof *listing->files, compare_paths);
}

/* The hub's names become paths here, so none may be absolute or have an empty, . or .. part. */
static bool is_safe_path(const char *path)
{
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c) || *c == '\\')
            return false;
    const struct path framed = path_format("/%s/", path);
    return strlen(path) <= MAX_FILE_PATH_BYTES && !strstr(framed.text, "//") && !strstr(framed.text, "/./") &&
           !strstr(framed.text, "/../");
}

static bool is_hexadecimal(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Reads an entry of the tree, or of the summary's `siblings`, which has other names for the same things. */
static bool add_entry(struct hub_listing *listing, const json_t *entry, const char *repository, struct error *err)
{
    if (strcmp(json_member_text(entry, "type", "file"), "file") != 0)
        return true;
    const char *path = json_member_text(entry, "path", json_member_text(entry, "rfilename", ""));
    if (!is_safe_path(path))
        return error_set(err, ERROR_IO, "%s lists the unsafe file name '%s'; use another repository", repository,
                         hub_encode_path(path).text);
    const json_t *large = json_object_get(entry, "lfs");
    const bool is_large = json_is_object(large);
    const char *checksum = is_large ? json_member_text(large, "oid", json_member_text(large, "sha256", ""))
                                    : json_member_text(entry, "oid", json_member_text(entry, "blobId", ""));
    struct hub_file file = {.size = HUB_UNKNOWN_SIZE};
    if (!json_whole_number(json_object_get(large, "size"), MAX_FILE_BYTES, &file.size))
        json_whole_number(json_object_get(entry, "size"), MAX_FILE_BYTES, &file.size);
    /* A git blob's checksum covers its size too. */
    if (is_large ? is_hexadecimal(checksum, SHA256_DIGITS)
                 : is_hexadecimal(checksum, SHA1_DIGITS) && file.size != HUB_UNKNOWN_SIZE)
        snprintf(file.checksum.text, sizeof file.checksum.text, "%s", checksum);
    return add_file(listing, path, file, err);
}

static bool add_entries(struct hub_listing *listing, const json_t *entries, const char *repository, struct error *err)
{
    if (!json_is_array(entries))
        return error_set(err, ERROR_IO, "the hub's answer about %s is not a list of files; check HF_ENDPOINT",
                         repository);
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!add_entry(listing, json_array_get(entries, i), repository, err))
            return false;
    return true;
}

static bool append_to_page(void *page, const void *bytes, size_t length, size_t offset, struct error *err)
{
    if (offset + length > MAX_PAGE_BYTES)
        return error_set(err, ERROR_IO, "the hub's answer is longer than %zu bytes; check HF_ENDPOINT", MAX_PAGE_BYTES);
    buffer_append(page, bytes, length);
    return !((struct buffer *)page)->failed || error_no_memory(err, "the hub's answer");
}

static bool discard_page(void *page, struct error *err)
{
    (void)err;
    buffer_free(page);
    return true;
}

static json_t *get_json(struct hub_client *client, const char *repository, const char *rest, struct error *err)
{
    struct buffer page = {0};
    struct hub_sink sink = {&page, append_to_page, discard_page, .size = HUB_UNKNOWN_SIZE};
    json_t *json = NULL;
    if (hub_get(client, path_format("api/models/%s%s", repository, rest).text, repository, &sink, err)) {
        json = json_loadb(page.data, page.length, JSON_DECODE_INT_AS_REAL, NULL);
        if (!json)
            error_record(err, ERROR_IO, "the hub's answer about %s is not JSON; check HF_ENDPOINT and any proxy",
                         repository);
    }
    buffer_free(&page);
    return json;
}

const char *hub_listing_revision(const struct hub_listing *listing)
{
    return listing->main_only ? "main" : listing->commit;
}

static bool list_tree(struct hub_listing *listing, struct hub_client *client, const char *repository, struct error *err)
{
    struct path query = path_format("?recursive=true");
    for (int pages = 0; query.text[0]; pages++) {
        if (pages == MAX_PAGES)
            return error_set(err, ERROR_IO, "the list of %s has more than %d pages", repository, MAX_PAGES);
        json_t *page = get_json(client, repository,
                                path_format("/tree/%s%s", hub_listing_revision(listing), query.text).text, err);
        const bool ok = page && add_entries(listing, page, repository, err);
        json_decref(page);
        if (!ok)
            return false;
        query = hub_next_page(client);
    }
    return true;
}

static bool lacks_tree(const struct hub_listing *listing, const struct hub_client *client)
{
    return !listing->count && hub_last_status(client) == HTTP_NOT_FOUND;
}

/* The summary has the commit and the tree has the checksums. A mirror may serve only one of the two. */
bool hub_list_remote(struct hub_listing *listing, struct hub_client *client, const char *repository, struct error *err)
{
    json_t *summary = get_json(client, repository, "?blobs=true", err);
    if (!summary && hub_last_status(client) != HTTP_NOT_FOUND)
        return false;
    const char *commit = json_member_text(summary, "sha", "");
    snprintf(listing->commit, sizeof listing->commit, "%s", is_hexadecimal(commit, SHA1_DIGITS) ? commit : "main");
    bool ok = list_tree(listing, client, repository, err);
    if (!ok && summary && lacks_tree(listing, client)) {
        listing->main_only = true;
        ok = list_tree(listing, client, repository, err) ||
             (lacks_tree(listing, client) &&
              add_entries(listing, json_object_get(summary, "siblings"), repository, err));
    }
    json_decref(summary);
    sort_files(listing);
    return ok;
}

struct walk {
    struct hub_listing *listing;
    size_t root_length;
    const char *folder;
    int depth;
    bool ok;
    struct error *err;
};

static void list_entry(void *context, const char *name)
{
    struct walk *walk = context;
    if (!walk->ok)
        return;
    const struct path path = path_format("%s/%s", walk->folder, name);
    struct hub_file file = {0};
    if (disk_has_file(path.text, &file.size)) {
        walk->ok = add_file(walk->listing, path.text + walk->root_length + 1, file, walk->err);
    } else if (name[0] != '.' && walk->depth + 1 < MAX_DEPTH) {
        struct walk inner = {walk->listing, walk->root_length, path.text, walk->depth + 1, true, walk->err};
        disk_list(inner.folder, list_entry, &inner);
        walk->ok = inner.ok;
    }
}

bool hub_list_snapshot(struct hub_listing *listing, const char *folder, struct error *err)
{
    struct walk walk = {listing, strlen(folder), folder, .ok = true, .err = err};
    disk_list(folder, list_entry, &walk);
    sort_files(listing);
    return walk.ok;
}

void hub_listing_free(struct hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    *listing = (struct hub_listing){0};
}
