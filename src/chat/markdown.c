#include "chat/markdown.h"

#include <ctype.h>
#include <string.h>

#define SHORTEST_FENCE 3
#define CODE_INDENT 4

/* U+2018 and U+201C in UTF-8 */
#define LEFT_SINGLE_QUOTE 0xE28098
#define LEFT_DOUBLE_QUOTE 0xE2809C

static void note_fence(struct markdown_line *line)
{
    line->fence_mark = line->run_mark;
    line->fence_length = line->run;
    line->fence_has_info = false;
    line->fence_follows_text = line->has_text;
}

static void end_backticks(struct markdown *m)
{
    struct markdown_line *line = &m->line;
    if (line->fence_mark == '`')
        line->fence_mark = 0;
    if (m->fences || (m->span && m->span != line->run))
        return;
    m->span = m->span ? 0 : line->run;
    /* Models also open a fence at the end of a sentence. */
    if (m->span >= SHORTEST_FENCE)
        note_fence(line);
}

static void end_run(struct markdown *m)
{
    struct markdown_line *line = &m->line;
    const bool fits = m->fences ? line->run_mark == m->fence_mark && line->run >= m->fence_length : true;
    if (line->run >= SHORTEST_FENCE && !line->has_text && fits) {
        note_fence(line);
        m->span = line->run_mark == '`' && !m->fences ? line->run : 0;
    } else if (line->run_mark == '`') {
        end_backticks(m);
    }
    line->has_text = true;
    line->run = 0;
}

static void end_line(struct markdown *m)
{
    const struct markdown_line *line = &m->line;
    m->fence_is_empty = line->fence_mark && (!m->fences || line->fence_has_info);
    if (line->fence_mark && !m->fences) {
        m->fence_mark = line->fence_mark;
        m->fence_length = line->fence_length;
    }
    if (line->fence_mark)
        m->fences += m->fence_is_empty ? 1 : -1;
    if (line->fence_mark || !line->begun)
        m->span = 0;
    m->after_blank_line = !line->begun;
    m->line = (struct markdown_line){0};
}

static void follow_mark(struct markdown *m, char byte)
{
    struct markdown_line *line = &m->line;
    const bool escaped = (m->tail & 0xFF) == '\\' && !m->span;
    line->begun = true;
    line->quoted |= byte == '>' && !line->has_text && !m->fences;
    if ((byte == '`' || byte == '~') && !escaped && !line->quoted) {
        line->run_mark = byte;
        line->run++;
        return;
    }
    line->has_text |= m->fences || !byte || !strchr("-+*.)0123456789", byte);
    line->fence_has_info = true;
    /* After a sentence, only a language's name leaves the backticks a fence. */
    const bool fits_name = isalnum((unsigned char)byte) || byte == '+' || byte == '-' || byte == '#';
    if (line->fence_follows_text && (!fits_name || (m->tail & 0xFF) == ' '))
        line->fence_mark = 0;
}

void markdown_follow(struct markdown *markdown, const char *text, size_t length)
{
    struct markdown_line *line = &markdown->line;
    for (size_t i = 0; i < length; i++) {
        if (line->run && text[i] != line->run_mark)
            end_run(markdown);
        if (text[i] == '\n')
            end_line(markdown);
        else if (!isspace((unsigned char)text[i]))
            follow_mark(markdown, text[i]);
        else if (!line->begun)
            line->indent += text[i] == '\t' ? CODE_INDENT : 1;
        markdown->tail = markdown->tail << 8 | (uint8_t)text[i];
    }
}

/* The > is that of a tag such as <code>. */
static bool ends_in_quotation_mark(uint32_t tail)
{
    const uint32_t byte = tail & 0xFF, character = tail & 0xFFFFFF;
    return byte == '"' || byte == '\'' || byte == '>' || character == LEFT_SINGLE_QUOTE ||
           character == LEFT_DOUBLE_QUOTE;
}

enum quoting markdown_quoting(const struct markdown *markdown)
{
    struct markdown m = *markdown;
    if (m.line.run)
        end_run(&m);
    const bool indented = m.line.indent >= CODE_INDENT && !m.line.begun;
    if (m.line.quoted || (m.fences ? m.fence_is_empty : indented && m.after_blank_line))
        return QUOTING_SURE;
    if (m.fences || indented || m.line.fence_mark == '~' || ends_in_quotation_mark(m.tail))
        return QUOTING_LIKELY;
    /* A stray backtick earlier on makes the one that opens a span look as if it closed one. */
    return m.span || (m.tail & 0xFF) == '`' ? QUOTING_SPAN : QUOTING_NONE;
}
