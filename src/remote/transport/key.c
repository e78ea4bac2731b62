#include "remote/transport/key.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/random.h"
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
    if (disk_exists(path))
        return true;
    uint8_t random[32];
    if (!random_bytes(random, sizeof random))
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

/* A key may be binary, and so may have NULs. Those of UTF-16 fill every other byte after its byte order mark. */
static bool is_utf16(const struct buffer *key)
{
    uint8_t bits[2] = {0};
    for (size_t i = 2; i < key->length; i++)
        bits[i % 2] |= (uint8_t)key->data[i];
    return !bits[0] || !bits[1];
}

static bool check_key(const char *path, const struct buffer *key, struct error *err)
{
    if (key->length < SHORTEST_KEY)
        return error_set(err, ERROR_USAGE,
                         "the key in %s has %zu bytes, and needs at least %d; the coordinator makes a good one if the "
                         "file is missing",
                         path, key->length, SHORTEST_KEY);
    return !is_utf16(key) ||
           error_set(err, ERROR_USAGE, "half the bytes of the key in %s are NUL, as in UTF-16; save it as UTF-8 text",
                     path);
}

/* Copying a key by hand tends to change the white space around it. */
bool key_read(const char *path, struct stage_key *key, struct error *err)
{
    struct buffer text = {0};
    bool read = file_read_all(path, &text, err);
    buffer_drop_byte_order_mark(&text);
    buffer_trim(&text);
    read = read && check_key(path, &text, err);
    if (read) {
        const struct digest_text digits = hash(text.data, text.length);
        for (size_t i = 0; i < sizeof key->secret; i++)
            key->secret[i] = (uint8_t)strtoul((char[]){digits.text[2 * i], digits.text[2 * i + 1], '\0'}, NULL, 16);
    }
    buffer_free(&text);
    return read;
}
