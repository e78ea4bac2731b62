#include "serving/reply_text.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* A control token, which has a place in the text but no bytes there. */
struct markup {
    const char *spelling;
    size_t length;
    size_t position; /* the bytes of the whole text before it */
};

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

/* The text ended in the first `matched` bytes of a stop string. In how many does it end after one more? */
static size_t match_byte(const char *stop, size_t matched, char byte)
{
    for (size_t kept = matched + 1; byte && kept-- > 0;)
        if (stop[kept] == byte && (kept == matched || memcmp(stop, stop + matched - kept, kept) == 0))
            return kept + 1;
    return 0;
}

static bool contains(const char *stop, const char *spelling, size_t length)
{
    return length && text_find_bytes(stop, strlen(stop), spelling, length);
}

bool stops_contain(const struct option_list *stops, const char *spelling, size_t length)
{
    for (int i = 0; i < stops->count; i++)
        if (contains(stops->items[i], spelling, length))
            return true;
    return false;
}

/* Where in the text a match of `matched` bytes begins, if it ends at `end`. */
static size_t match_start(const struct reply_text *reply, const char *stop, size_t matched, size_t end)
{
    const struct markup *markup = (const struct markup *)reply->markup.data;
    for (size_t i = reply->markup.length / sizeof *markup; i-- > 0;) {
        const size_t between = reply->sent + end - markup[i].position;
        if (between >= matched)
            break;
        if (contains(stop, markup[i].spelling, markup[i].length)) {
            matched -= MIN(matched, between + markup[i].length);
            end -= between;
        }
    }
    return end - matched;
}

/* Follows each stop string through the bytes from `first` on and then `markup`, and settles what is ready. */
static void find_stops(struct reply_text *reply, size_t first, const struct markup *markup, bool last)
{
    const struct buffer *text = &reply->text;
    size_t found = SIZE_MAX, begun = text->length;
    bool matching = false;
    for (int i = 0; i < reply->stops->count; i++) {
        const char *stop = reply->stops->items[i];
        size_t end = first, matched = reply->matched[i];
        while (stop[matched] && end < text->length)
            matched = match_byte(stop, matched, text->data[end++]);
        const size_t seen = contains(stop, markup->spelling, markup->length) ? markup->length : 0;
        for (size_t at = 0; stop[matched] && at < seen; at++)
            matched = match_byte(stop, matched, markup->spelling[at]);
        const size_t start = match_start(reply, stop, matched, end);
        if (*stop && !stop[matched] && start < found) {
            found = start;
            reply->stopped = stop;
        }
        reply->matched[i] = last ? 0 : matched;
        matching |= reply->matched[i] > 0;
        begun = reply->matched[i] ? MIN(begun, start) : begun;
    }
    reply->ready = reply->stopped ? found : begun;
    if (!matching)
        reply->markup.length = 0;
}

static bool add(struct reply_text *reply, const char *bytes, size_t length, struct markup markup, bool last,
                struct error *err)
{
    struct buffer *text = &reply->text;
    if (reply->ready) {
        reply->sent += reply->ready;
        text->length -= reply->ready;
        memmove(text->data, text->data + reply->ready, text->length);
    }
    const size_t held = text->length;
    for (size_t i = 0; i < length; i++)
        add_byte(reply, (uint8_t)bytes[i]);
    if (last && reply->character_length)
        replace_character(reply);
    buffer_append_text(text, ""); /* so that even an empty text has its data and its NUL */
    markup.position = reply->sent + text->length;
    if (stops_contain(reply->stops, markup.spelling, markup.length))
        buffer_append(&reply->markup, &markup, sizeof markup);
    if (text->failed || reply->markup.failed)
        return error_no_memory(err, "the reply");
    find_stops(reply, held, &markup, last);
    return true;
}

bool reply_text_add(struct reply_text *reply, const char *bytes, size_t length, bool last, struct error *err)
{
    return add(reply, bytes, length, (struct markup){0}, last, err);
}

bool reply_text_add_markup(struct reply_text *reply, const char *spelling, size_t length, bool last, struct error *err)
{
    return add(reply, "", 0, (struct markup){spelling, .length = length}, last, err);
}

void reply_text_free(struct reply_text *reply)
{
    buffer_free(&reply->text);
    buffer_free(&reply->markup);
}
