#include "engine/cache/entry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_STATIC_LINKING_ONLY /* for a hash state on the stack */
#include <xxhash.h>

#include "base/numbers.h"

#define MAGIC "STRATAKV"
#define NAME_DIGITS (2 * sizeof(struct fingerprint))
#define SAMPLE_BYTES 1024

struct header {
    char magic[8];
    uint32_t version, kind;
    struct fingerprint model, previous;
    uint64_t count, payload_bytes;
};
_Static_assert(sizeof(struct header) == 64, "the header has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie in memory");

static const char *const endings[] = {[ENTRY_CHECKPOINT] = ".strata-checkpoint", [ENTRY_PAGE] = ".strata-page"};

static struct fingerprint finish_hash(const XXH3_state_t *hash)
{
    XXH128_canonical_t canonical;
    XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(hash));
    struct fingerprint fingerprint;
    memcpy(fingerprint.bytes, canonical.digest, sizeof fingerprint.bytes);
    return fingerprint;
}

static void hash_field(XXH3_state_t *hash, const void *bytes, uint64_t length)
{
    XXH3_128bits_update(hash, &length, sizeof length);
    XXH3_128bits_update(hash, bytes, length);
}

static void hash_value(XXH3_state_t *hash, const struct gguf_value *value)
{
    hash_field(hash, value->key, strlen(value->key));
    if (value->numbers)
        hash_field(hash, value->numbers, value->count * gguf_number_bytes(value->type));
    for (size_t i = 0; value->strings && i < value->count; i++)
        hash_field(hash, value->strings[i].data, value->strings[i].length);
}

/* The samples are its start, its middle and its end. */
static bool hash_tensor(XXH3_state_t *hash, const struct gguf_tensor *tensor, struct error *err)
{
    const uint32_t type = tensor->type;
    hash_field(hash, tensor->name, strlen(tensor->name));
    hash_field(hash, &type, sizeof type);
    hash_field(hash, tensor->shape, sizeof tensor->shape);
    uint8_t sample[SAMPLE_BYTES];
    const size_t bytes = MIN(sizeof sample, tensor->bytes);
    for (size_t halves = 0; halves <= 2; halves++) {
        if (!file_read(tensor->file, tensor->data + (tensor->bytes - bytes) * halves / 2, bytes, sample, err))
            return false;
        hash_field(hash, sample, bytes);
    }
    return true;
}

bool entry_identify_model(const struct gguf *gguf, const char *state_layout, struct fingerprint *model,
                          struct error *err)
{
    XXH3_state_t hash;
    XXH3_128bits_reset(&hash);
    hash_field(&hash, state_layout, strlen(state_layout));
    for (size_t i = 0; i < gguf_value_count(gguf); i++)
        hash_value(&hash, gguf_value_at(gguf, i));
    for (size_t i = 0; i < gguf_tensor_count(gguf); i++)
        if (!hash_tensor(&hash, gguf_tensor_at(gguf, i), err))
            return false;
    *model = finish_hash(&hash);
    return true;
}

static struct header header_of(const struct entry *entry)
{
    return (struct header){MAGIC,           ENTRY_VERSION, entry->kind,         entry->model,
                           entry->previous, entry->count,  entry->payload_bytes};
}

static size_t token_bytes(const struct entry *entry)
{
    return entry->count * sizeof *entry->tokens;
}

struct fingerprint entry_fingerprint(const struct entry *entry)
{
    const struct header header = header_of(entry);
    XXH3_state_t hash;
    XXH3_128bits_reset(&hash);
    XXH3_128bits_update(&hash, &header, sizeof header);
    XXH3_128bits_update(&hash, entry->tokens, token_bytes(entry));
    return finish_hash(&hash);
}

struct entry_name entry_name(const struct entry *entry)
{
    const struct fingerprint fingerprint = entry_fingerprint(entry);
    struct entry_name name;
    for (size_t i = 0; i < sizeof fingerprint.bytes; i++)
        snprintf(name.text + 2 * i, 3, "%02x", fingerprint.bytes[i]);
    snprintf(name.text + NAME_DIGITS, sizeof name.text - NAME_DIGITS, "%s", endings[entry->kind]);
    return name;
}

bool entry_parse_name(const char *name, enum entry_kind *kind)
{
    if (strspn(name, "0123456789abcdef") != NAME_DIGITS)
        return false;
    for (enum entry_kind k = ENTRY_CHECKPOINT; k <= ENTRY_PAGE; k++) {
        const size_t length = strlen(endings[k]);
        if (strncmp(name + NAME_DIGITS, endings[k], length) == 0) {
            const bool finished = name[NAME_DIGITS + length] == '\0';
            *kind = finished ? k : 0;
            return finished || path_ends_with(name, ".partial");
        }
    }
    return false;
}

size_t entry_file_bytes(const struct entry *entry)
{
    return sizeof(struct header) + token_bytes(entry) + entry->payload_bytes + sizeof(XXH64_hash_t);
}

bool entry_write(const char *folder, const struct entry *entry, const void *payload, struct error *err)
{
    const struct path path = path_format("%s/%s", folder, entry_name(entry).text);
    const struct header header = header_of(entry);
    const XXH64_hash_t checksum = XXH3_64bits(payload, entry->payload_bytes);
    const size_t start = sizeof header + token_bytes(entry);
    struct new_file file;
    if (!new_file_create(&file, path.text, err))
        return false;
    const int descriptor = file.descriptor;
    const bool ok = new_file_make_private(&file, err) &&
                    disk_write(descriptor, path.text, &header, sizeof header, 0, err) &&
                    disk_write(descriptor, path.text, entry->tokens, token_bytes(entry), sizeof header, err) &&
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
    const size_t start = sizeof header + token_bytes(entry);
    uint8_t *found = malloc(start);
    if (!found)
        return error_no_memory(err, "a saved conversation");
    XXH64_hash_t checksum;
    const bool ok = read_at(file, 0, start, found, err) && read_at(file, start, entry->payload_bytes, payload, err) &&
                    read_at(file, start + entry->payload_bytes, sizeof checksum, &checksum, err);
    const bool intact = ok && memcmp(found, &header, sizeof header) == 0 &&
                        memcmp(found + sizeof header, entry->tokens, token_bytes(entry)) == 0 &&
                        checksum == XXH3_64bits(payload, entry->payload_bytes);
    free(found);
    return ok && (intact || error_set(err, ERROR_IO, "%s is damaged", file->path));
}

bool entry_read(const char *folder, const struct entry *entry, void *payload, struct error *err)
{
    struct mapped_file file = {0};
    const bool ok = file_map(&file, path_format("%s/%s", folder, entry_name(entry).text).text, err) &&
                    read_checked(&file, entry, payload, err);
    file_unmap(&file);
    return ok;
}

static enum entry_verdict judge(const struct mapped_file *file, const struct fingerprint *model,
                                struct token_list *tokens)
{
    struct error ignored;
    struct header header;
    if (file->size < sizeof header || !read_at(file, 0, sizeof header, &header, &ignored) ||
        memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return ENTRY_DAMAGED;
    if (header.version > ENTRY_VERSION)
        return ENTRY_NEWER;
    struct entry entry = {ENTRY_CHECKPOINT, header.model, .count = header.count, .payload_bytes = header.payload_bytes};
    if (entry.count == 0 || entry.count > file->size || entry.payload_bytes > file->size ||
        entry_file_bytes(&entry) != file->size)
        return ENTRY_DAMAGED;
    *tokens = (struct token_list){.ids = malloc(token_bytes(&entry)), .count = entry.count, .capacity = entry.count};
    if (!tokens->ids || !read_at(file, sizeof header, token_bytes(&entry), tokens->ids, &ignored))
        return ENTRY_UNREADABLE;
    entry.tokens = tokens->ids;
    if (strcmp(entry_name(&entry).text, path_last_part(file->path)) != 0)
        return ENTRY_DAMAGED;
    return memcmp(&header.model, model, sizeof *model) == 0 ? ENTRY_USABLE : ENTRY_FOREIGN;
}

enum entry_verdict entry_read_tokens(const char *folder, const char *name, const struct fingerprint *model,
                                     struct token_list *tokens)
{
    struct error ignored;
    struct mapped_file file = {0};
    *tokens = (struct token_list){0};
    const enum entry_verdict verdict = file_map(&file, path_format("%s/%s", folder, name).text, &ignored)
                                           ? judge(&file, model, tokens)
                                           : ENTRY_UNREADABLE;
    file_unmap(&file);
    if (verdict != ENTRY_USABLE)
        token_list_free(tokens);
    return verdict;
}
