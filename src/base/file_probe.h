/* What lies at a path that the user named, for those who would otherwise write over it. Links are followed. */
#pragma once

#include "base/disk.h"

/* Whether anything has this name, be it a link that leads nowhere. */
bool probe_exists(const char *path);

bool probe_is_writable(const char *path);

/* Whether a regular file is there that begins with `start`. Nothing else is opened. */
bool probe_begins_with(const char *path, const char *start);

/* Whether two paths lead to one file or folder, or would once it is made. */
bool probe_is_same(const char *first, const char *second);
