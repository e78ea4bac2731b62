/* Immutable UTF-8 strings in which every byte remembers whether it is quoted (see jinja.h). Offsets are in bytes. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "chat/jinja/run.h"

struct text {
    const char *data;   /* never NULL, and without a NUL at its end */
    const bool *quoted; /* [length], or NULL if no byte is */
    size_t length;
    struct text_room *room; /* where it lies, if it comes from a concatenation; or NULL */
};

/* The arguments of printf's "%.*s". */
#define TEXT_ARGUMENTS(text) (int)(text).length, (text).data

#define NOT_FOUND SIZE_MAX

static inline struct text text_of(const char *string)
{
    return (struct text){.data = string, .length = strlen(string)};
}

static inline struct text text_slice(struct text text, size_t start, size_t end)
{
    return (struct text){text.data + start, text.quoted ? text.quoted + start : NULL, end - start, text.room};
}

static inline bool text_is(struct text text, const char *string)
{
    return text.length == strlen(string) && memcmp(text.data, string, text.length) == 0;
}

struct text jinja_quote(struct run *run, struct text text);
int jinja_compare_text(struct run *run, struct text a, struct text b);

/* The first occurrence at or after `start`, or NOT_FOUND. */
size_t jinja_find(struct run *run, struct text text, struct text needle, size_t start);

/* Reads the character at `*offset` and moves past it. A damaged one is -1. */
int32_t jinja_next_character(struct text text, size_t *offset);
size_t jinja_count_characters(struct run *run, struct text text);

/* The offset of character `index`, or the length if there are fewer. */
size_t jinja_character_offset(struct run *run, struct text text, size_t index);

/* White space as Python defines it. */
bool jinja_is_space(int32_t character);

enum side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

/* Removes the characters of `set`, or white space if it is NULL. */
struct text jinja_strip(struct run *run, struct text text, const struct text *set, enum side side);

/* Start from {.run = run}. */
struct builder {
    struct run *run;
    char *data;
    bool *quoted;
    size_t length, capacity;
};

void jinja_write(struct builder *builder, struct text text);
void jinja_write_character(struct builder *builder, int32_t character, bool quoted);

/* For at most 63 bytes of result. */
void jinja_write_format(struct builder *builder, const char *format, ...) __attribute__((format(printf, 2, 3)));
struct text jinja_built(const struct builder *builder);

/* A text that grows piece by piece, at either end, takes time and memory in proportion to its length. */
struct text jinja_concatenate(struct run *run, struct text a, struct text b);
