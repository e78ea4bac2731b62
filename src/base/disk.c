#include "base/disk.h"

#include <errno.h>
#include <string.h>
#include <time.h>

#include "base/log.h"

int64_t disk_time_now(void)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

bool disk_check_space(const char *folder, size_t bytes, const char *what, struct error *err)
{
    const size_t available = disk_free_bytes(folder);
    return bytes <= available ||
           error_set(err, ERROR_IO, "%s needs %s of disk space, but %s has %s; free some, or use another disk", what,
                     size_text(bytes).text, folder, size_text(available).text);
}

bool disk_write_failed(const char *path, struct error *err)
{
    return error_set(err, ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}
