#include "support.h"

#include <fcntl.h>
#include <ftw.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/numbers.h"

void fail(const char *format, ...)
{
    /* libFuzzer may have closed standard error, to be rid of the product's warnings. */
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    abort();
}

struct gguf_string take_until(struct gguf_string *input, const char *separator)
{
    const char *found = memmem(input->data, input->length, separator, strlen(separator));
    const struct gguf_string taken = {input->data, found ? (size_t)(found - input->data) : input->length};
    const size_t used = taken.length + (found ? strlen(separator) : 0);
    *input = (struct gguf_string){input->data + used, input->length - used};
    return taken;
}

uint8_t take_byte(struct gguf_string *input)
{
    if (!input->length)
        return 0;
    input->length--;
    return (uint8_t)*input->data++;
}

int64_t take_number(struct gguf_string *input)
{
    char text[24] = "", *end;
    memcpy(text, input->data, MIN(input->length, sizeof text - 1));
    const int64_t number = strtoll(text, &end, 10);
    *input = (struct gguf_string){input->data + (end - text), input->length - (size_t)(end - text)};
    take_byte(input);
    return number;
}

bool has_letter(struct gguf_string settings, char letter)
{
    return memchr(settings.data, letter, settings.length) != NULL;
}

bool same_text(struct gguf_string a, struct gguf_string b)
{
    return a.length == b.length && (!a.length || memcmp(a.data, b.data, a.length) == 0);
}

struct gguf_string text_in(const struct buffer *buffer)
{
    CHECK(!buffer->failed);
    return (struct gguf_string){buffer->data ? buffer->data : "", buffer->length};
}

bool is_utf8(struct gguf_string text)
{
    for (size_t at = 0; at < text.length;) {
        const utf8proc_ssize_t size =
            utf8proc_iterate((const uint8_t *)text.data + at, (utf8proc_ssize_t)(text.length - at), &(int32_t){0});
        if (size < 0)
            return false;
        at += (size_t)size;
    }
    return true;
}

void check_refusal(const struct error *err)
{
    if (!*err->message || (err->code != ERROR_USAGE && err->code != ERROR_BAD_MODEL && err->code != ERROR_IO))
        fail("refused with code %d: %s", err->code, err->message);
}

static struct path scratch;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    nftw(scratch.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

struct path scratch_path(const char *name)
{
    if (!*scratch.text) {
        const char *parent = getenv("TMPDIR");
        scratch = path_format("%s/strata-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        CHECK(mkdtemp(scratch.text));
        atexit(remove_scratch);
    }
    return path_format("%s/%s", scratch.text, name);
}

struct path scratch_write(const char *name, struct gguf_string contents)
{
    const struct path path = scratch_path(name);
    struct error err;
    unlink(path.text); /* a file system may flush a file that is cut and written again */
    const int descriptor = open(path.text, O_WRONLY | O_CREAT, 0600);
    CHECK(descriptor >= 0 && disk_write(descriptor, path.text, contents.data, contents.length, 0, &err));
    close(descriptor);
    return path;
}

struct path scratch_write_gguf(const char *name, const struct gguf_writer *writer)
{
    struct buffer header = {0};
    struct error err;
    CHECK(gguf_writer_finish(writer, &header, &err));
    const struct path path = scratch_write(name, text_in(&header));
    CHECK(truncate(path.text, (off_t)(header.length + writer->data_bytes)) == 0);
    buffer_free(&header);
    return path;
}

/* Without these, ASan would miss a read between the end of a mapped file and the end of its page. */
WRAP(file_map);
WRAP(file_unmap);

static size_t slack(const struct mapped_file *file)
{
    return ROUND_UP(file->size, (size_t)getpagesize()) - file->size;
}

bool wrapped_file_map(struct mapped_file *file, const char *path, struct error *err)
{
    const bool mapped = real_file_map(file, path, err);
    if (file->data)
        ASAN_POISON_MEMORY_REGION(file->data + file->size, slack(file));
    return mapped;
}

void wrapped_file_unmap(struct mapped_file *file)
{
    if (file->data)
        ASAN_UNPOISON_MEMORY_REGION(file->data + file->size, slack(file));
    real_file_unmap(file);
}

/* libFuzzer ends in good order on SIGUSR1. */
static void end_fuzzing(int number)
{
    (void)number;
    raise(SIGUSR1);
}

__attribute__((constructor)) static void end_at_the_cpu_limit(void)
{
    sigaction(SIGXCPU, &(struct sigaction){.sa_handler = end_fuzzing, .sa_flags = SA_RESTART}, NULL);
}
