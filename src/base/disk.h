/* Paths, folders, and files that are written. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* For use as `path_format(...).text`. One that would be too long is empty, so that any use of it fails. */
struct path {
    char text[PATH_MAX];
};

struct path path_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A file in Strata's part of the folder that an XDG variable names, or else of the usual one under HOME. */
struct path path_of_own_file(const char *variable, const char *usual_folder, const char *name);

struct path path_folder(const char *path);
const char *path_last_part(const char *path);
bool path_ends_with(const char *path, const char *ending);

/* Whether a regular file is there, perhaps behind a link. `bytes` may be NULL. */
bool disk_has_file(const char *path, size_t *bytes);

/* The path without links or dots; as it is, if it leads nowhere. */
struct path path_resolve(const char *path);

/* Calls `visit` with each name in a folder. */
bool disk_list(const char *folder, void (*visit)(void *context, const char *name), void *context);

bool disk_delete(const char *path);

/* Sets the time of a file's last write, in nanoseconds since 1970. Fails if there is no such file. */
bool disk_set_time(const char *path, int64_t time);
int64_t disk_time_now(void);

/* Makes a folder that only its owner may open, unless it is there. errno has the cause of a failure. */
bool disk_make_private_folder(const char *path);

/* Makes every missing folder above `path`. */
bool disk_make_parents(const char *path, struct error *err);

/* SIZE_MAX if the file system does not say, as some network ones do not. */
size_t disk_free_bytes(const char *folder);

/* `what` is the thing that needs the space. */
bool disk_check_space(const char *folder, size_t bytes, const char *what, struct error *err);

/* Records errno as the cause, and returns false. */
bool disk_write_failed(const char *path, struct error *err);

/* `path` is for the message. Any thread may call it. */
bool disk_write(int descriptor, const char *path, const void *bytes, size_t length, size_t offset, struct error *err);

/* Waits until no other process holds the lock. Returns a descriptor whose closing releases it, or -1. */
int disk_lock(const char *path, struct error *err);

/* A file that takes its name only when it is complete, so that a failure or a kill leaves the old one as it was. */
struct new_file {
    const char *path;
    struct path temporary;
    int descriptor;
    bool named; /* most file systems let it stay nameless until the end */
};

bool new_file_create(struct new_file *file, const char *path, struct error *err);

/* So that only its owner may read it. */
bool new_file_make_private(const struct new_file *file, struct error *err);

/* A path by which this process can open the unfinished file. */
struct path new_file_readable_path(const struct new_file *file);

/* Publishes the file if `ok`, and otherwise discards it. Returns whether it was published. */
bool new_file_finish(struct new_file *file, bool ok, struct error *err);
