#include "chat/jinja/lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/numbers.h"

struct lexer {
    struct run *run;
    const char *start, *at, *end; /* a NUL follows the end, so looking ahead needs no check */
    const struct lexeme **tail;
};

static struct text span(const char *start, const char *end)
{
    return (struct text){.data = start, .length = (size_t)(end - start)};
}

static void advance(struct lexer *lexer, const char *to)
{
    for (; lexer->at < to; lexer->at++)
        lexer->run->line += *lexer->at == '\n';
}

static bool looks_at(const char *at, const char *string)
{
    return strncmp(at, string, strlen(string)) == 0;
}

static struct lexeme *emit(struct lexer *lexer, enum lexeme_kind kind, struct text spelling)
{
    struct lexeme *lexeme = jinja_allocate(lexer->run, 1, sizeof *lexeme);
    *lexeme = (struct lexeme){.kind = kind, .line = lexer->run->line, .spelling = spelling, .next = lexeme};
    *lexer->tail = lexeme;
    lexer->tail = &lexeme->next;
    return lexeme;
}

static struct lexeme *take(struct lexer *lexer, enum lexeme_kind kind, const char *end)
{
    struct lexeme *lexeme = emit(lexer, kind, span(lexer->at, end));
    advance(lexer, end);
    return lexeme;
}

static void skip_space(struct lexer *lexer)
{
    advance(lexer, jinja_strip(lexer->run, span(lexer->at, lexer->end), NULL, SIDE_LEFT).data);
}

/* `at` follows the backslash. Returns the end of the escape. */
static const char *read_escape(struct builder *string, const char *at)
{
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *letter = memchr(letters, *at, sizeof letters - 1);
    if (letter)
        jinja_write_character(string, meanings[letter - letters], false);
    if (letter || *at == '\n')
        return at + 1;
    const size_t hexadecimal = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    if (!hexadecimal && (*at < '0' || *at > '7')) {
        jinja_write_character(string, '\\', false);
        return at;
    }
    at += hexadecimal > 0;
    char digits[9] = {0}, *end;
    strncpy(digits, at, hexadecimal ? hexadecimal : 3);
    const long code = strtol(digits, &end, hexadecimal ? 16 : 8);
    const bool surrogate = code >= 0xd800 && code <= 0xdfff; /* which UTF-8 cannot hold */
    if (strspn(digits, "0123456789abcdefABCDEF") < hexadecimal || surrogate || code > 0x10ffff)
        jinja_fail(string->run, "a string has a bad escape");
    jinja_write_character(string, (int32_t)code, false);
    return at + (end - digits);
}

static void read_string(struct lexer *lexer)
{
    struct builder string = {.run = lexer->run};
    const char *at = lexer->at + 1;
    while (*at != *lexer->at) {
        if (at == lexer->end)
            jinja_fail(lexer->run, "a string is not closed");
        if (*at == '\\') {
            at = read_escape(&string, at + 1);
        } else {
            jinja_write(&string, span(at, at + 1));
            at++;
        }
    }
    take(lexer, LEXEME_LITERAL, at + 1)->literal = string_value(jinja_built(&string));
}

static void read_number(struct lexer *lexer)
{
    char *end;
    errno = 0;
    struct value number = integer_value(strtoll(lexer->at, &end, 10));
    const bool is_index = lexer->at[-1] == '.'; /* as in messages.0.role */
    if (!is_index && ((*end == '.' && isdigit((uint8_t)end[1])) || *end == 'e' || *end == 'E'))
        number = real_value(strtod(lexer->at, &end));
    else if (errno)
        jinja_fail(lexer->run, "an integer does not fit in 64 bits");
    take(lexer, LEXEME_LITERAL, end)->literal = number;
}

static void read_symbol(struct lexer *lexer)
{
    static const char *const pairs[] = {"==", "!=", "<=", ">=", "//", "**"};
    size_t length = *lexer->at && strchr("+-*/%~<>=.,:|()[]{}", *lexer->at);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (looks_at(lexer->at, pairs[i]))
            length = 2;
    if (!length)
        jinja_fail(lexer->run, "unexpected character '%c'", *lexer->at);
    take(lexer, LEXEME_SYMBOL, lexer->at + length);
}

static void read_lexeme(struct lexer *lexer)
{
    const char *name_end = lexer->at;
    while (isalnum((uint8_t)*name_end) || *name_end == '_')
        name_end++;
    if (isdigit((uint8_t)*lexer->at))
        read_number(lexer);
    else if (name_end > lexer->at)
        take(lexer, LEXEME_NAME, name_end);
    else if (*lexer->at == '\'' || *lexer->at == '"')
        read_string(lexer);
    else
        read_symbol(lexer);
}

/* Passes `closer` if it comes next, with the white space that it removes. */
static bool close_tag(struct lexer *lexer, const char *closer)
{
    const char sign = *lexer->at;
    const char *at = lexer->at + (sign == '-' || sign == '+');
    if (!looks_at(at, closer))
        return false;
    advance(lexer, at + 2);
    if (sign == '-')
        skip_space(lexer);
    else if (sign != '+' && *closer != '}' && *lexer->at == '\n')
        advance(lexer, lexer->at + 1);
    return true;
}

static void read_tag(struct lexer *lexer)
{
    const char kind = lexer->at[1], *closer = kind == '{' ? "}}" : kind == '%' ? "%}" : "#}";
    const int line = lexer->run->line;
    if (kind != '#')
        emit(lexer, LEXEME_SYMBOL, span(lexer->at, lexer->at + 2));
    advance(lexer, lexer->at + 2 + (lexer->at[2] == '-' || lexer->at[2] == '+'));
    for (int braces = 0; skip_space(lexer), braces > 0 || !close_tag(lexer, closer);) {
        if (lexer->at == lexer->end) {
            lexer->run->line = line;
            jinja_fail(lexer->run, "the tag is not closed with '%s'", closer);
        }
        if (kind == '#') {
            advance(lexer, lexer->at + 1);
        } else {
            braces += (*lexer->at == '{') - (*lexer->at == '}');
            read_lexeme(lexer);
        }
    }
    if (kind != '#')
        emit(lexer, LEXEME_SYMBOL, text_of(closer));
}

/* The text before the tag at `tag`, less the white space that the tag removes. */
static struct text text_before(const struct lexer *lexer, const char *tag)
{
    const struct text text = span(lexer->at, tag);
    if (tag == lexer->end)
        return text;
    const struct text stripped = jinja_strip(lexer->run, text, NULL, SIDE_RIGHT);
    if (tag[2] == '-')
        return stripped;
    if (tag[2] == '+' || tag[1] == '{')
        return text;
    for (const char *line = tag; line >= stripped.data + stripped.length; line--)
        if (line == lexer->start || line[-1] == '\n')
            return span(lexer->at, line);
    return text;
}

static void read_text(struct lexer *lexer)
{
    const char *tag = lexer->at;
    while (tag < lexer->end && !looks_at(tag, "{{") && !looks_at(tag, "{%") && !looks_at(tag, "{#"))
        tag++;
    const struct text text = text_before(lexer, tag);
    if (text.length)
        emit(lexer, LEXEME_TEXT, text);
    advance(lexer, tag);
}

/* A copy with every line ending as \n, without the last one, and followed by a NUL. */
static struct text normalise(struct run *run, struct text source)
{
    char *copy = jinja_allocate(run, source.length + 1, 1), *end = copy;
    for (size_t i = 0; i < source.length; i++)
        if (source.data[i] != '\n' || i == 0 || source.data[i - 1] != '\r')
            *end++ = source.data[i] == '\r' ? '\n' : source.data[i];
    if (end > copy && end[-1] == '\n')
        *--end = '\0';
    return span(copy, end);
}

const struct lexeme *jinja_lex(struct run *run, struct text source)
{
    source = normalise(run, source);
    const struct lexeme *first = NULL;
    struct lexer lexer = {run, source.data, source.data, source.data + source.length, &first};
    for (read_text(&lexer); lexer.at < lexer.end; read_text(&lexer))
        read_tag(&lexer);
    emit(&lexer, LEXEME_END, text_of("end of template"));
    return first;
}
