#include "engine/reply_text.h"

#include <string.h>

#include "base/numbers.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* Bytes in the character that starts with `lead`, or 0 if none does. */
static int character_size(uint8_t lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

static bool continues_character(const struct reply_text *reply, uint8_t byte)
{
    /* The second byte rules out overlong forms, surrogates and what lies beyond U+10FFFF. */
    const uint8_t lead = reply->character_length == 1 ? reply->character[0] : 0;
    const uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

static void replace_character(struct reply_text *reply)
{
    buffer_append_text(&reply->text, REPLACEMENT_CHARACTER);
    reply->character_length = 0;
}

static void add_byte(struct reply_text *reply, uint8_t byte)
{
    if (reply->character_length && !continues_character(reply, byte))
        replace_character(reply);
    reply->character[reply->character_length++] = byte;
    const int size = character_size(reply->character[0]);
    if (size == 0) {
        replace_character(reply);
    } else if (size == reply->character_length) {
        buffer_append(&reply->text, reply->character, (size_t)size);
        reply->character_length = 0;
    }
}

/* Where the first stop string begins; or where, if `partial`, the text ends inside one. The length if nowhere. */
static size_t find_stop(const struct reply_text *reply, bool partial)
{
    const struct buffer *text = &reply->text;
    for (size_t start = 0; start < text->length; start++) {
        const size_t rest = text->length - start;
        for (int i = 0; i < reply->stops->count; i++) {
            const char *stop = reply->stops->items[i];
            const size_t length = strnlen(stop, rest + 1);
            if (length && (length > rest) == partial && memcmp(text->data + start, stop, MIN(length, rest)) == 0)
                return start;
        }
    }
    return text->length;
}

bool reply_text_add(struct reply_text *reply, const char *bytes, size_t length, bool last, struct error *err)
{
    struct buffer *text = &reply->text;
    if (reply->ready) {
        text->length -= reply->ready;
        memmove(text->data, text->data + reply->ready, text->length);
    }
    for (size_t i = 0; i < length; i++)
        add_byte(reply, (uint8_t)bytes[i]);
    if (last && reply->character_length)
        replace_character(reply);
    buffer_append_text(text, ""); /* so that even an empty text has its data and its NUL */
    if (text->failed)
        return error_no_memory(err, "the reply");

    reply->ready = find_stop(reply, false);
    reply->stopped = reply->ready < text->length;
    if (!reply->stopped && !last)
        reply->ready = find_stop(reply, true);
    return true;
}

void reply_text_free(struct reply_text *reply)
{
    buffer_free(&reply->text);
}
