#include "chat/jinja/text.h"

#include <stdarg.h>
#include <stdio.h>

#include <utf8proc.h>

#include "base/numbers.h"
#include "base/text.h"

#define MAX_TEXT (32 * MIB)

enum { BYTES_PER_STEP = 8 };

struct text jinja_quote(struct run *run, struct text text)
{
    bool *quoted = jinja_allocate(run, text.length, sizeof *quoted);
    memset(quoted, true, text.length * sizeof *quoted);
    return (struct text){text.data, quoted, .length = text.length};
}

int jinja_compare_text(struct run *run, struct text a, struct text b)
{
    const size_t common = MIN(a.length, b.length);
    jinja_spend(run, common / BYTES_PER_STEP);
    const int order = memcmp(a.data, b.data, common);
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

size_t jinja_find(struct run *run, struct text text, struct text needle, size_t start)
{
    const char *found = text_find_bytes(text.data + start, text.length - start, needle.data, needle.length);
    const size_t end = found ? (size_t)(found - text.data) : text.length;
    jinja_spend(run, 1 + (end - start + needle.length) / BYTES_PER_STEP);
    return found ? end : NOT_FOUND;
}

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

int32_t jinja_next_character(struct text text, size_t *offset)
{
    const size_t start = (*offset)++;
    while (*offset < text.length && continues_character(text.data[*offset]))
        ++*offset;
    const utf8proc_ssize_t size = (utf8proc_ssize_t)(*offset - start);
    int32_t character;
    return utf8proc_iterate((const uint8_t *)text.data + start, size, &character) == size ? character : -1;
}

size_t jinja_count_characters(struct run *run, struct text text)
{
    jinja_spend(run, text.length / BYTES_PER_STEP);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += i == 0 || !continues_character(text.data[i]);
    return count;
}

size_t jinja_character_offset(struct run *run, struct text text, size_t index)
{
    size_t offset = 0;
    for (size_t i = 0; i < index && offset < text.length; i++)
        jinja_next_character(text, &offset);
    jinja_spend(run, offset / BYTES_PER_STEP);
    return offset;
}

bool jinja_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
    return character == 0x85 || character == 0x2028 || character == 0x2029 ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_ZS;
}

/* Whether the character at `*offset` is one to strip. Moves past it. */
static bool strips(struct run *run, struct text text, size_t *offset, const struct text *set)
{
    const size_t start = *offset;
    const int32_t character = jinja_next_character(text, offset);
    jinja_spend(run, *offset - start);
    return set ? jinja_find(run, *set, text_slice(text, start, *offset), 0) != NOT_FOUND : jinja_is_space(character);
}

struct text jinja_strip(struct run *run, struct text text, const struct text *set, enum side side)
{
    while ((side & SIDE_LEFT) && text.length) {
        size_t end = 0;
        if (!strips(run, text, &end, set))
            break;
        text = text_slice(text, end, text.length);
    }
    while ((side & SIDE_RIGHT) && text.length) {
        size_t last = text.length - 1;
        while (last > 0 && continues_character(text.data[last]))
            last--;
        if (!strips(run, text, &(size_t){last}, set))
            break;
        text.length = last;
    }
    return text;
}

static void check_growth(struct run *run, size_t length, size_t more)
{
    if (length + more > MAX_TEXT)
        jinja_fail(run, "a text grows beyond %zu MiB", MAX_TEXT / MIB);
}

static void reserve(struct builder *builder, size_t more)
{
    if (builder->data && more <= builder->capacity - builder->length)
        return;
    check_growth(builder->run, builder->length, more);
    const struct text old = jinja_built(builder);
    builder->capacity = MIN(MAX(2 * builder->capacity, builder->length + more), MAX_TEXT);
    builder->data = jinja_allocate(builder->run, builder->capacity, 1);
    builder->quoted = jinja_allocate(builder->run, builder->capacity, sizeof(bool));
    builder->length = 0;
    jinja_write(builder, old);
}

void jinja_write(struct builder *builder, struct text text)
{
    reserve(builder, text.length);
    memcpy(builder->data + builder->length, text.data, text.length);
    if (text.quoted)
        memcpy(builder->quoted + builder->length, text.quoted, text.length * sizeof(bool));
    builder->length += text.length;
}

void jinja_write_character(struct builder *builder, int32_t character, bool quoted)
{
    uint8_t bytes[4];
    const bool marks[4] = {quoted, quoted, quoted, quoted};
    const size_t length = (size_t)utf8proc_encode_char(character, bytes);
    jinja_write(builder, (struct text){(const char *)bytes, marks, .length = length});
}

void jinja_write_format(struct builder *builder, const char *format, ...)
{
    char result[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result, sizeof result, format, arguments);
    va_end(arguments);
    jinja_write(builder, text_of(result));
}

struct text jinja_built(const struct builder *builder)
{
    return builder->data ? (struct text){builder->data, builder->quoted, .length = builder->length} : text_of("");
}

/* Texts lie between `start` and `end`. No text sees the bytes outside, so writing there changes none. */
struct text_room {
    char *data;
    bool *quoted;
    size_t start, end, capacity;
};

static struct text_room *new_room(struct run *run, size_t length, size_t margin)
{
    struct text_room *room = jinja_allocate(run, 1, sizeof *room);
    *room = (struct text_room){.start = margin, .end = margin, .capacity = length + 2 * margin};
    room->data = jinja_allocate(run, room->capacity, 1);
    room->quoted = jinja_allocate(run, room->capacity, sizeof(bool));
    return room;
}

static void place(struct text_room *room, size_t offset, struct text text)
{
    memcpy(room->data + offset, text.data, text.length);
    if (text.quoted)
        memcpy(room->quoted + offset, text.quoted, text.length * sizeof(bool));
    room->start = MIN(room->start, offset);
    room->end = MAX(room->end, offset + text.length);
}

static struct text text_in(struct text_room *room, size_t offset, size_t length)
{
    return (struct text){room->data + offset, room->quoted + offset, length, room};
}

static bool can_append(struct text text, size_t more)
{
    const struct text_room *room = text.room;
    return room && text.data + text.length == room->data + room->end && more <= room->capacity - room->end;
}

static bool can_prepend(struct text text, size_t more)
{
    const struct text_room *room = text.room;
    return room && text.data == room->data + room->start && more <= room->start;
}

struct text jinja_concatenate(struct run *run, struct text a, struct text b)
{
    check_growth(run, a.length, b.length);
    const size_t length = a.length + b.length;
    if (can_append(a, b.length)) {
        place(a.room, a.room->end, b);
        return text_in(a.room, a.room->end - length, length);
    }
    if (can_prepend(b, a.length)) {
        place(b.room, b.room->start - a.length, a);
        return text_in(b.room, b.room->start, length);
    }
    /* A text that has grown once is likely to grow again. */
    struct text_room *room = new_room(run, length, a.room || b.room ? length / 2 : 0);
    place(room, room->end, a);
    place(room, room->end, b);
    return text_in(room, room->start, length);
}
