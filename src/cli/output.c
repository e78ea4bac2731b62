#include "cli/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool write_failed(const char *path, struct error *err)
{
    return error_set(err, ERROR_IO, "cannot write %s: %s", path, strerror(errno));
}

bool output_flush_standard(struct error *err)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) || write_failed("to standard output", err);
}

void output_control(FILE *stream, const char *sequence)
{
    const char *terminal = getenv("TERM");
    if (isatty(fileno(stream)) && terminal && strcmp(terminal, "dumb") != 0)
        fputs(sequence, stream);
}

bool output_open(struct output *output, const char *path, struct error *err)
{
    if (strcmp(path, "-") == 0) {
        *output = (struct output){.path = "to standard output", .stream = stdout, .written = true};
        return true;
    }
    *output = (struct output){.path = path, .stream = fopen(path, "wbx")};
    output->created = output->stream != NULL;
    if (!output->stream)
        output->stream = fopen(path, "ab");
    return output->stream || write_failed(path, err);
}

static bool discard_old_contents(FILE *stream)
{
    struct stat status;
    return fstat(fileno(stream), &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(fileno(stream), 0) == 0);
}

bool output_write(struct output *output, const void *bytes, size_t length, struct error *err)
{
    if (!output->written && !discard_old_contents(output->stream))
        return write_failed(output->path, err);
    output->written = true;
    return fwrite(bytes, 1, length, output->stream) == length || write_failed(output->path, err);
}

bool output_close(struct output *output, bool ok, struct error *err)
{
    if (output->stream && output->stream != stdout && fclose(output->stream) != 0 && ok)
        ok = write_failed(output->path, err);
    if (!ok && output->created)
        unlink(output->path);
    *output = (struct output){0};
    return ok;
}
