#include "link/key.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text_file.h"

#define SHORTEST_KEY 16

struct path key_path(const char *given)
{
    return given ? path_format("%s", given) : path_of_own_file("XDG_CONFIG_HOME", ".config", "stage.key");
}

static struct digest_text hash(const void *bytes, size_t length)
{
    struct digest digest = digest_start(DIGEST_SHA256);
    digest_add(&digest, bytes, length);
    return digest_finish(digest);
}

bool key_create(const char *path, struct error *err)
{
    if (access(path, F_OK) == 0)
        return true;
    uint8_t random[32];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return error_set(err, ERROR_IO, "the system gives no random numbers for a key: %s", strerror(errno));
    char text[128];
    const int length = snprintf(text, sizeof text, "strata-stage-key-1-%s\n", hash(random, sizeof random).text);
    struct new_file file;
    if (!disk_make_parents(path, err) || !new_file_create(&file, path, err))
        return false;
    const bool written =
        new_file_make_private(&file, err) && disk_write(file.descriptor, path, text, (size_t)length, 0, err);
    if (!new_file_finish(&file, written, err))
        return false;
    log_info("made a key for the stages in %s", path);
    return true;
}

/* Copying a key by hand tends to change the white space around it. */
bool key_read(const char *path, struct link_key *key, struct error *err)
{
    struct buffer text = {0};
    bool read = file_read_text(path, &text, err);
    buffer_trim(&text);
    read = read && (text.length >= SHORTEST_KEY ||
                    error_set(err, ERROR_USAGE,
                              "the key in %s has %zu bytes, and needs at least %d; the driver makes a good one if the "
                              "file is missing",
                              path, text.length, SHORTEST_KEY));
    if (read) {
        const struct digest_text digits = hash(text.data, text.length);
        for (size_t i = 0; i < sizeof key->secret; i++)
            key->secret[i] = (uint8_t)strtoul((char[]){digits.text[2 * i], digits.text[2 * i + 1], '\0'}, NULL, 16);
    }
    buffer_free(&text);
    return read;
}
