#include "cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/printable.h"

bool output_flush_standard(struct error *err)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) || disk_write_failed("to standard output", err);
}

void output_prompt_progress(struct progress *progress, size_t done, size_t total)
{
    if (!progress->label)
        *progress = progress_start("reading the prompt", "tokens", done, total);
    progress_update(progress, done);
}

void output_text(FILE *stream, const char *text, size_t length)
{
    if (isatty(fileno(stream)))
        printable_write(stream, text, length);
    else if (length)
        fwrite(text, 1, length, stream);
    fflush(stream);
}

void output_control(FILE *stream, const char *sequence)
{
    const char *terminal = getenv("TERM");
    if (isatty(fileno(stream)) && terminal && strcmp(terminal, "dumb") != 0)
        fputs(sequence, stream);
}

/* The new file gets the old one's permissions. */
static bool begin_replacement(struct new_file *file, const char *path, struct error *err)
{
    struct stat old;
    if (lstat(path, &old) != 0)
        return new_file_create(file, path, err);
    if (!S_ISREG(old.st_mode) || access(path, W_OK) != 0 || !new_file_create(file, path, err))
        return false;
    fchmod(file->descriptor, old.st_mode & ACCESSPERMS);
    return true;
}

bool output_open(struct output *output, const char *path, struct error *err)
{
    if (strcmp(path, "-") == 0) {
        *output = (struct output){.path = "to standard output", .stream = stdout};
        return true;
    }
    *output = (struct output){.path = path};
    struct error ignored;
    if (begin_replacement(&output->file, path, &ignored))
        return true;
    output->stream = fopen(path, "ab");
    if (output->stream)
        return true;
    output->path = NULL;
    return disk_write_failed(path, err);
}

static bool discard_old_contents(FILE *stream)
{
    struct stat status;
    return fstat(fileno(stream), &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(fileno(stream), 0) == 0);
}

bool output_write(struct output *output, const void *bytes, size_t length, struct error *err)
{
    const size_t offset = output->written;
    output->written += length;
    if (!output->stream)
        return disk_write(output->file.descriptor, output->path, bytes, length, offset, err);
    if (offset == 0 && output->stream != stdout && !discard_old_contents(output->stream))
        return disk_write_failed(output->path, err);
    return fwrite(bytes, 1, length, output->stream) == length || disk_write_failed(output->path, err);
}

bool output_close(struct output *output, bool ok, struct error *err)
{
    if (output->path && !output->stream)
        ok = new_file_finish(&output->file, ok, err);
    else if (output->stream && output->stream != stdout && fclose(output->stream) != 0 && ok)
        ok = disk_write_failed(output->path, err);
    *output = (struct output){0};
    return ok;
}
