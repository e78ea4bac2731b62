#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/activity.h"

#define STAT_BLOCK_BYTES 512

static bool map_open_file(struct mapped_file *file, struct error *err)
{
    struct stat status;
    if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return error_set(err, ERROR_IO, "%s is not a regular file; give the path of the file itself", file->path);
    file->size = (size_t)status.st_size;
    struct statfs system;
    file->in_ram = fstatfs(file->descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC &&
                   (size_t)status.st_blocks * STAT_BLOCK_BYTES >= file->size;
    if (file->size == 0)
        return true;
    void *data = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (data == MAP_FAILED)
        return error_set(err, ERROR_IO, "cannot map %s (%zu bytes): %s", file->path, file->size, strerror(errno));
    file->data = data;
    return true;
}

bool file_map(struct mapped_file *file, const char *path, struct error *err)
{
    *file = (struct mapped_file){0};
    /* Without O_NONBLOCK a named pipe would hang here instead of being refused. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return error_set(err, ERROR_IO, "cannot open %s: %s", path, strerror(errno));
    *file = (struct mapped_file){.path = strdup(path), .descriptor = descriptor};
    if (!file->path) {
        close(descriptor);
        return error_no_memory(err, "a file name");
    }
    if (map_open_file(file, err))
        return true;
    file_unmap(file);
    return false;
}

void file_unmap(struct mapped_file *file)
{
    if (file->data)
        munmap((void *)file->data, file->size);
    if (file->path)
        close(file->descriptor);
    free(file->path);
    *file = (struct mapped_file){0};
}

bool file_check_size(const struct mapped_file *file, struct error *err)
{
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return error_set(err, ERROR_IO, "cannot read %s: %s", file->path, strerror(errno));
    return (size_t)status.st_size == file->size ||
           error_set(err, ERROR_IO, "%s changed from %zu to %zu bytes while it was in use; restore it, or start again",
                     file->path, file->size, (size_t)status.st_size);
}

bool file_read(const struct mapped_file *file, const uint8_t *source, size_t bytes, void *destination,
               struct error *err)
{
    const size_t start = (size_t)(source - file->data);
    activity_note();
    for (size_t done = 0; done < bytes;) {
        const ssize_t count = pread(file->descriptor, (char *)destination + done, bytes - done, (off_t)(start + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return error_set(err, ERROR_IO, "cannot read %s at byte %zu: %s", file->path, start + done,
                             count ? strerror(errno) : "the file became shorter while it was in use");
    }
    return true;
}

void file_prefetch(const struct mapped_file *file, const uint8_t *source, size_t bytes)
{
    posix_fadvise(file->descriptor, source - file->data, (off_t)bytes, POSIX_FADV_WILLNEED);
}

void file_forget(const struct mapped_file *file, const uint8_t *source, size_t bytes)
{
    posix_fadvise(file->descriptor, source - file->data, (off_t)bytes, POSIX_FADV_DONTNEED);
}
