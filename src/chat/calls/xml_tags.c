#include "chat/calls/xml_tags.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/tags.h"

#define LONGEST_LABEL 300
#define LONGEST_CLOSING_NAME 40
#define ELEMENT_OPEN "<parameter"

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* `text` is the tag's first byte, and has `length` bytes up to and with its > . */
static void read_opening(struct tag *tag, const char *text, size_t length)
{
    const bool function = begins(text, FUNCTION_OPEN);
    if (!function && !begins(text, PARAMETER_OPEN)) {
        const bool element = begins(text, ELEMENT_OPEN ">") || begins(text, ELEMENT_OPEN " ");
        tag->kind = begins(text, CALL_OPEN) ? TAG_OPENS_CALL : element ? TAG_OPENS_VALUE : TAG_NONE;
        return;
    }
    const char *first = text + strlen(function ? FUNCTION_OPEN : PARAMETER_OPEN), *last = text + length - 1;
    if (last - first >= LONGEST_LABEL)
        return;
    first += strspn(first, " \"'");
    while (last > first && strchr(" \"'", last[-1]))
        last--;
    tag->kind = function ? TAG_OPENS_FUNCTION : TAG_OPENS_VALUE;
    tag->label = first;
    tag->label_length = (size_t)(last - first);
}

static void read_closing(struct tag *tag, const char *text)
{
    tag->label = text + strlen("</");
    tag->label_length = strcspn(tag->label, "<>\n= ");
    if (begins(text, PARAMETER_CLOSE))
        tag->kind = TAG_CLOSES_VALUE;
    else
        tag->kind = begins(tag->label, "func") || begins(tag->label, "tool_call") ? TAG_CLOSES_CALL : TAG_CLOSES_OTHER;
}

/* Other text after a < need not wait for a > . */
static bool may_open(const char *text, size_t rest)
{
    static const char *const openings[] = {CALL_OPEN, FUNCTION_OPEN, ELEMENT_OPEN};
    for (size_t i = 0; i < COUNT_OF(openings); i++)
        if (memcmp(text, openings[i], MIN(rest, strlen(openings[i]))) == 0)
            return true;
    return false;
}

struct tag tag_read(const struct buffer *text, size_t offset, bool ended)
{
    struct tag tag = {TAG_NONE, offset, .end = offset};
    const char *first = text->data + offset;
    const size_t rest = text->length - offset;
    if (rest == 0)
        tag.kind = ended ? TAG_END : TAG_UNSURE;
    if (*first != '<')
        return tag;
    const bool closing = first[1] == '/' && (isalpha((unsigned char)first[2]) || (rest == 2 && !ended));
    if (!closing && !may_open(first, rest))
        return tag;
    const size_t length = 1 + strcspn(first + 1, "<>\n");
    if (length > (closing ? LONGEST_CLOSING_NAME : strlen(PARAMETER_OPEN) + LONGEST_LABEL))
        return tag;
    const bool whole = first[length] == '>';
    tag.end += length + whole;
    if (length == rest && !ended)
        tag.kind = TAG_UNSURE;
    else if (closing)
        read_closing(&tag, first);
    else if (whole)
        read_opening(&tag, first, length + 1);
    return tag;
}

bool tag_closes(const struct tag *tag)
{
    return tag->kind >= TAG_CLOSES_VALUE;
}
