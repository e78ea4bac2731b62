#include "base/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "base/activity.h"
#include "base/log.h"

struct path path_format(const char *format, ...)
{
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path.text)
        path.text[0] = '\0';
    return path;
}

const char *path_last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

struct path path_of_own_file(const char *variable, const char *usual_folder, const char *name)
{
    const char *folder = getenv(variable), *home = getenv("HOME");
    if (folder && *folder)
        return path_format("%s/strata/%s", folder, name);
    return path_format("%s/%s/strata/%s", home ? home : "", usual_folder, name);
}

struct path path_folder(const char *path)
{
    const int length = (int)(path_last_part(path) - path);
    return length ? path_format("%.*s", length > 1 ? length - 1 : 1, path) : path_format(".");
}

bool path_ends_with(const char *path, const char *ending)
{
    const size_t length = strlen(path), wanted = strlen(ending);
    return length >= wanted && strcmp(path + length - wanted, ending) == 0;
}

bool disk_has_file(const char *path, size_t *bytes)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    if (bytes)
        *bytes = (size_t)status.st_size;
    return true;
}

struct path path_resolve(const char *path)
{
    struct path resolved;
    return realpath(path, resolved.text) ? resolved : path_format("%s", path);
}

bool disk_list(const char *folder, void (*visit)(void *context, const char *name), void *context)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    for (const struct dirent *item; (item = readdir(listing));)
        visit(context, item->d_name);
    closedir(listing);
    return true;
}

bool disk_delete(const char *path)
{
    return unlink(path) == 0;
}

bool disk_set_time(const char *path, int64_t time)
{
    const struct timespec when = {time / 1000000000, time % 1000000000};
    return utimensat(AT_FDCWD, path, (struct timespec[]){when, when}, AT_SYMLINK_NOFOLLOW) == 0;
}

int64_t disk_time_now(void)
{
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

bool disk_make_private_folder(const char *path)
{
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

bool disk_make_parents(const char *path, struct error *err)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const struct path folder = path_format("%.*s/", (int)(slash - path), path);
        if (access(folder.text, F_OK) != 0 && mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return error_set(err, ERROR_IO, "cannot create the folder %s: %s", folder.text, strerror(errno));
    }
    return true;
}

size_t disk_free_bytes(const char *folder)
{
    struct statvfs status;
    return statvfs(folder, &status) == 0 && status.f_blocks > 0 ? status.f_bavail * status.f_frsize : SIZE_MAX;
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

bool disk_write(int descriptor, const char *path, const void *bytes, size_t length, size_t offset, struct error *err)
{
    activity_note();
    for (size_t done = 0; done < length;) {
        const ssize_t count = pwrite(descriptor, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return disk_write_failed(path, err);
    }
    return true;
}

int disk_lock(const char *path, struct error *err)
{
    if (!disk_make_parents(path, err))
        return -1;
    const int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        disk_write_failed(path, err);
        return -1;
    }
    /* On a file system without locks, going on unlocked serves the user better than stopping. */
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        log_info("waiting for another process, which holds %s", path);
        while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR)
            continue;
    }
    return descriptor;
}

bool new_file_create(struct new_file *file, const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, ERROR_IO, "cannot write %s: it is a folder or a device; name a file", path);
    *file = (struct new_file){.path = path, .temporary = path_format("%s.%d.partial", path, (int)gettid())};
    file->descriptor = open(path_folder(path).text, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    file->named = file->descriptor < 0;
    if (file->named)
        file->descriptor = open(file->temporary.text, O_CREAT | O_TRUNC | O_WRONLY | O_CLOEXEC, 0666);
    return file->descriptor >= 0 || disk_write_failed(path, err);
}

bool new_file_make_private(const struct new_file *file, struct error *err)
{
    return fchmod(file->descriptor, S_IRUSR | S_IWUSR) == 0 ||
           error_set(err, ERROR_IO, "cannot make %s private: %s", file->path, strerror(errno));
}

struct path new_file_readable_path(const struct new_file *file)
{
    return file->named ? file->temporary : path_format("/proc/self/fd/%d", file->descriptor);
}

/* A link cannot replace a file, so a nameless file goes by way of the temporary name too. */
static bool publish(struct new_file *file)
{
    if (fdatasync(file->descriptor) != 0)
        return false;
    file->named = file->named || linkat(AT_FDCWD, new_file_readable_path(file).text, AT_FDCWD, file->temporary.text,
                                        AT_SYMLINK_FOLLOW) == 0;
    return file->named && rename(file->temporary.text, file->path) == 0;
}

bool new_file_finish(struct new_file *file, bool ok, struct error *err)
{
    ok = ok && (publish(file) || disk_write_failed(file->path, err));
    if (!ok && file->named)
        unlink(file->temporary.text);
    close(file->descriptor);
    return ok;
}
