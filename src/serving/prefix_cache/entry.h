/* One file of the cache's folder: a checkpoint's tokens and state, or a page. docs/prefix-cache.md has the format. */
#pragma once

#include "base/disk.h"
#include "base/fingerprint.h"
#include "format/token_list.h"

#define ENTRY_VERSION 2

enum entry_kind { ENTRY_CHECKPOINT = 1, ENTRY_PAGE = 2 };

/* What a checkpoint's file has in common with those of its pages. Version 1 records neither of the last two. */
struct entry_origin {
    uint32_t version;
    struct fingerprint model, owner;
    size_t page_bytes;
};

struct entry {
    enum entry_kind kind;
    struct entry_origin origin;
    struct fingerprint previous; /* of the page before this one; otherwise zero */
    const int32_t *tokens;       /* all of a checkpoint's, or those of the page */
    size_t count;
    size_t payload_bytes;
};

int entry_page_count(const struct entry *checkpoint);

/* Turns the entry of page `index - 1`, if there is one, into that of page `index`. */
void entry_next_page(const struct entry *checkpoint, int index, struct entry *page);

/* The fingerprint of everything in `entry`, and so also its header's checksum, with an ending for its kind. */
struct entry_name {
    char text[64];
};
struct entry_name entry_name(const struct entry *entry);

/* Whether a file has the name of an entry, or of an unfinished one. `kind` is 0 for the latter. */
bool entry_parse_name(const char *name, enum entry_kind *kind);

struct path entry_path(const char *folder, const struct entry *entry);
size_t entry_file_bytes(const struct entry *entry);

/* The file appears whole or not at all, and only its owner may read it. */
bool entry_write(const char *folder, const struct entry *entry, const void *payload, struct error *err);

/* Fails unless the file says just what `entry` does, and its payload is intact. */
bool entry_read(const char *folder, const struct entry *entry, void *payload, struct error *err);

enum entry_verdict { ENTRY_SOUND, ENTRY_DAMAGED, ENTRY_NEWER, ENTRY_UNREADABLE };

/* Reads all of a checkpoint but its state. If it is sound, entry_free_tokens must follow. */
enum entry_verdict entry_read_header(const char *folder, const char *name, struct entry *checkpoint);
void entry_free_tokens(struct entry *checkpoint);
