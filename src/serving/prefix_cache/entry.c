#include "serving/prefix_cache/entry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "device/operations.h"

static const char magic[] = "STRATAKV";

struct header {
    char magic[sizeof magic - 1];
    uint32_t version, kind;
    struct fingerprint model, previous;
    uint64_t count, payload_bytes;

    /* From version 2 on. */
    struct fingerprint owner;
    uint64_t page_bytes;
};
_Static_assert(sizeof(struct header) == 88, "the header has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

static const char *const endings[] = {[ENTRY_CHECKPOINT] = ".strata-checkpoint", [ENTRY_PAGE] = ".strata-page"};

static size_t header_bytes(uint32_t version)
{
    return version == 1 ? offsetof(struct header, owner) : sizeof(struct header);
}

static struct header header_of(const struct entry *entry)
{
    const struct entry_origin *origin = &entry->origin;
    struct header header = {.version = origin->version,
                            entry->kind,
                            origin->model,
                            entry->previous,
                            entry->count,
                            entry->payload_bytes,
                            origin->owner,
                            origin->page_bytes};
    memcpy(header.magic, magic, sizeof header.magic);
    return header;
}

static size_t token_bytes(const struct entry *entry)
{
    return entry->count * sizeof *entry->tokens;
}

static size_t payload_offset(const struct entry *entry)
{
    return header_bytes(entry->origin.version) + token_bytes(entry);
}

static struct fingerprint fingerprint_of(const struct entry *entry)
{
    const struct header header = header_of(entry);
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_add(&hasher, &header, header_bytes(header.version));
    hasher_add(&hasher, entry->tokens, token_bytes(entry));
    return hasher_finish(&hasher);
}

int entry_page_count(const struct entry *checkpoint)
{
    return checkpoint->origin.page_bytes ? (int)DIVIDE_UP(checkpoint->count, PAGE_TOKENS) : 0;
}

void entry_next_page(const struct entry *checkpoint, int index, struct entry *page)
{
    const size_t first = (size_t)index * PAGE_TOKENS;
    const struct fingerprint previous = index ? fingerprint_of(page) : (struct fingerprint){0};
    *page = (struct entry){ENTRY_PAGE,
                           checkpoint->origin,
                           previous,
                           checkpoint->tokens + first,
                           MIN(checkpoint->count - first, PAGE_TOKENS),
                           checkpoint->origin.page_bytes};
}

struct entry_name entry_name(const struct entry *entry)
{
    const struct fingerprint fingerprint = fingerprint_of(entry);
    struct entry_name name;
    snprintf(name.text, sizeof name.text, "%s%s", fingerprint_text(&fingerprint).text, endings[entry->kind]);
    return name;
}

bool entry_parse_name(const char *name, enum entry_kind *kind)
{
    if (strspn(name, "0123456789abcdef") != FINGERPRINT_DIGITS)
        return false;
    for (enum entry_kind k = ENTRY_CHECKPOINT; k <= ENTRY_PAGE; k++) {
        const size_t length = strlen(endings[k]);
        if (strncmp(name + FINGERPRINT_DIGITS, endings[k], length) == 0) {
            const bool finished = name[FINGERPRINT_DIGITS + length] == '\0';
            *kind = finished ? k : 0;
            return finished || path_ends_with(name, ".partial");
        }
    }
    return false;
}

struct path entry_path(const char *folder, const struct entry *entry)
{
    return path_format("%s/%s", folder, entry_name(entry).text);
}

size_t entry_file_bytes(const struct entry *entry)
{
    return payload_offset(entry) + entry->payload_bytes + sizeof(XXH64_hash_t);
}

bool entry_write(const char *folder, const struct entry *entry, const void *payload, struct error *err)
{
    const struct path path = entry_path(folder, entry);
    const struct header header = header_of(entry);
    const XXH64_hash_t checksum = XXH3_64bits(payload, entry->payload_bytes);
    const size_t tokens_at = header_bytes(header.version), start = payload_offset(entry);
    struct new_file file;
    if (!new_file_create(&file, path.text, err))
        return false;
    const int descriptor = file.descriptor;
    const bool ok = new_file_make_private(&file, err) &&
                    disk_write(descriptor, path.text, &header, tokens_at, 0, err) &&
                    disk_write(descriptor, path.text, entry->tokens, token_bytes(entry), tokens_at, err) &&
                    disk_write(descriptor, path.text, payload, entry->payload_bytes, start, err) &&
                    disk_write(descriptor, path.text, &checksum, sizeof checksum, start + entry->payload_bytes, err);
    return new_file_finish(&file, ok, err);
}

/* The mapping is never touched, so a file that shrinks meanwhile is an error rather than a signal. */
static bool read_at(const struct mapped_file *file, size_t offset, size_t bytes, void *destination, struct error *err)
{
    return bytes == 0 || file_read(file, file->data + offset, bytes, destination, err);
}

static bool read_checked(const struct mapped_file *file, const struct entry *entry, void *payload, struct error *err)
{
    if (file->size != entry_file_bytes(entry))
        return error_set(err, ERROR_IO, "%s has %zu bytes instead of %zu", file->path, file->size,
                         entry_file_bytes(entry));
    const struct header header = header_of(entry);
    const size_t tokens_at = header_bytes(header.version), start = payload_offset(entry);
    uint8_t *found = malloc(start);
    if (!found)
        return error_no_memory(err, "a saved checkpoint");
    XXH64_hash_t checksum;
    const bool ok = read_at(file, 0, start, found, err) && read_at(file, start, entry->payload_bytes, payload, err) &&
                    read_at(file, start + entry->payload_bytes, sizeof checksum, &checksum, err);
    const bool intact = ok && memcmp(found, &header, tokens_at) == 0 &&
                        memcmp(found + tokens_at, entry->tokens, token_bytes(entry)) == 0 &&
                        checksum == XXH3_64bits(payload, entry->payload_bytes);
    free(found);
    return ok && (intact || error_set(err, ERROR_IO, "%s is damaged", file->path));
}

bool entry_read(const char *folder, const struct entry *entry, void *payload, struct error *err)
{
    struct mapped_file file = {0};
    const bool ok = file_map(&file, entry_path(folder, entry).text, err) && read_checked(&file, entry, payload, err);
    file_unmap(&file);
    return ok;
}

static enum entry_verdict judge(const struct mapped_file *file, struct entry *entry)
{
    struct error ignored;
    struct header header = {0};
    if (file->size < header_bytes(1) || !read_at(file, 0, header_bytes(1), &header, &ignored) ||
        memcmp(header.magic, magic, sizeof header.magic) != 0)
        return ENTRY_DAMAGED;
    if (header.version > ENTRY_VERSION)
        return ENTRY_NEWER;
    if (!read_at(file, 0, header_bytes(header.version), &header, &ignored))
        return ENTRY_DAMAGED;
    *entry = (struct entry){ENTRY_CHECKPOINT,
                            {header.version, header.model, header.owner, header.page_bytes},
                            .count = header.count,
                            .payload_bytes = header.payload_bytes};
    if (entry->count == 0 || entry->count > file->size || entry->payload_bytes > file->size ||
        entry_file_bytes(entry) != file->size)
        return ENTRY_DAMAGED;
    int32_t *tokens = malloc(token_bytes(entry));
    entry->tokens = tokens;
    if (!tokens || !read_at(file, header_bytes(header.version), token_bytes(entry), tokens, &ignored))
        return ENTRY_UNREADABLE;
    return strcmp(entry_name(entry).text, path_last_part(file->path)) == 0 ? ENTRY_SOUND : ENTRY_DAMAGED;
}

enum entry_verdict entry_read_header(const char *folder, const char *name, struct entry *checkpoint)
{
    struct error ignored;
    struct mapped_file file = {0};
    *checkpoint = (struct entry){0};
    const bool opened = file_map(&file, path_format("%s/%s", folder, name).text, &ignored);
    const enum entry_verdict verdict = opened ? judge(&file, checkpoint) : ENTRY_UNREADABLE;
    file_unmap(&file);
    if (verdict != ENTRY_SOUND)
        entry_free_tokens(checkpoint);
    return verdict;
}

void entry_free_tokens(struct entry *checkpoint)
{
    free((void *)checkpoint->tokens);
    checkpoint->tokens = NULL;
    checkpoint->count = 0;
}
