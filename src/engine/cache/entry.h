/* One file of the cache's folder: a checkpoint's tokens and state, or a page. docs/conversations.md has the format. */
#pragma once

#include "base/disk.h"
#include "format/gguf.h"
#include "format/token_list.h"

#define ENTRY_VERSION 1

/* An XXH3 hash of 128 bits, high byte first. */
struct fingerprint {
    uint8_t bytes[16];
};

enum entry_kind { ENTRY_CHECKPOINT = 1, ENTRY_PAGE = 2 };

struct entry {
    enum entry_kind kind;
    struct fingerprint model;
    struct fingerprint previous; /* of the page before this one; otherwise zero */
    const int32_t *tokens;       /* all of a checkpoint's, or those of the page */
    size_t count;
    size_t payload_bytes;
};

/* Tells models apart by their metadata, their tensor table and samples of their weights, wherever their files lie. */
bool entry_identify_model(const struct gguf *gguf, const char *state_layout, struct fingerprint *model,
                          struct error *err);

/* Of everything in `entry`. It names the file, and so is also its header's checksum. */
struct fingerprint entry_fingerprint(const struct entry *entry);

struct entry_name {
    char text[64];
};
struct entry_name entry_name(const struct entry *entry);

/* Whether a file has the name of an entry, or of an unfinished one. `kind` is 0 for the latter. */
bool entry_parse_name(const char *name, enum entry_kind *kind);

size_t entry_file_bytes(const struct entry *entry);

/* The file appears whole or not at all, and only its owner may read it. */
bool entry_write(const char *folder, const struct entry *entry, const void *payload, struct error *err);

/* Fails unless the file says just what `entry` does, and its payload is intact. */
bool entry_read(const char *folder, const struct entry *entry, void *payload, struct error *err);

enum entry_verdict { ENTRY_USABLE, ENTRY_DAMAGED, ENTRY_FOREIGN, ENTRY_NEWER, ENTRY_UNREADABLE };

/* Reads no more than a checkpoint's header. If it is usable, the caller frees `tokens`. */
enum entry_verdict entry_read_tokens(const char *folder, const char *name, const struct fingerprint *model,
                                     struct token_list *tokens);
