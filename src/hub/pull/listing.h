/* The files of one revision of a repository, as the hub or a cached snapshot has them. */
#pragma once

#include "base/digest.h"
#include "hub/pull/client.h"

struct hub_file {
    char *path; /* relative, and checked not to lead out of the snapshot */
    size_t size;
    struct digest_text checksum; /* SHA-256 of the bytes, SHA-1 of the git blob, or empty if unknown */
    bool chosen;
};

/* Start from {0}. */
struct hub_listing {
    char commit[SHA1_DIGITS + 1];
    bool main_only;         /* a mirror that knows no revision by its commit */
    struct hub_file *files; /* sorted by path */
    size_t count, capacity;
};

/* Lists the main branch. Free the listing even on failure. */
bool hub_list_remote(struct hub_listing *listing, struct hub_client *client, const char *repository, struct error *err);

/* What to ask the hub for. By its commit, a file stays the same even if the branch moves on during a long download. */
const char *hub_listing_revision(const struct hub_listing *listing);

/* Lists a folder of the cache's snapshots/. */
bool hub_list_snapshot(struct hub_listing *listing, const char *folder, struct error *err);

void hub_listing_free(struct hub_listing *listing);
