/* The methods of a string, and the filters that turn their subject into one. */
#include <utf8proc.h>

#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

static struct text subject(const struct call *call)
{
    return jinja_to_text(call->run, call->self);
}

static struct text text_argument(const struct call *call, size_t position, const char *keyword)
{
    return jinja_as_text(call->run, jinja_required(call, position, keyword));
}

/* A count of which a negative one means any number. */
static uint64_t limit_argument(const struct call *call, size_t position, const char *keyword)
{
    return (uint64_t)jinja_as_integer(call->run, jinja_argument(call, position, keyword, integer_value(-1)));
}

static struct value strip_side(const struct call *call, enum side side)
{
    const struct value characters = jinja_argument(call, 0, "chars", none_value());
    if (characters.kind == VALUE_NONE)
        return string_value(jinja_strip(call->run, subject(call), NULL, side));
    const struct text set = jinja_as_text(call->run, characters);
    return string_value(jinja_strip(call->run, subject(call), &set, side));
}

static struct value string_strip(const struct call *call)
{
    return strip_side(call, SIDE_BOTH);
}

static struct value string_lstrip(const struct call *call)
{
    return strip_side(call, SIDE_LEFT);
}

static struct value string_rstrip(const struct call *call)
{
    return strip_side(call, SIDE_RIGHT);
}

static struct value has_affix(const struct call *call, enum side side)
{
    struct value given = jinja_required(call, 0, "affix");
    const struct list affixes = given.kind == VALUE_TUPLE ? given.items->values : (struct list){&given, 1, 1};
    const struct text text = subject(call);
    jinja_spend(call->run, affixes.count);
    for (size_t i = 0; i < affixes.count; i++) {
        const struct text affix = jinja_as_text(call->run, affixes.at[i]);
        if (affix.length > text.length)
            continue;
        const size_t start = side == SIDE_LEFT ? 0 : text.length - affix.length;
        if (jinja_compare_text(call->run, text_slice(text, start, start + affix.length), affix) == 0)
            return bool_value(true);
    }
    return bool_value(false);
}

static struct value string_startswith(const struct call *call)
{
    return has_affix(call, SIDE_LEFT);
}

static struct value string_endswith(const struct call *call)
{
    return has_affix(call, SIDE_RIGHT);
}

static struct value string_find(const struct call *call)
{
    const struct text text = subject(call);
    const size_t offset = jinja_find(call->run, text, text_argument(call, 0, "sub"), 0);
    if (offset == NOT_FOUND)
        return integer_value(-1);
    return integer_value((int64_t)jinja_count_characters(call->run, text_slice(text, 0, offset)));
}

static struct list split_at(struct run *run, struct text text, struct text separator, uint64_t limit)
{
    if (separator.length == 0)
        jinja_fail(run, "the text to split at or replace is empty");
    struct list parts = {0};
    size_t start = 0;
    for (size_t end; parts.count < limit && (end = jinja_find(run, text, separator, start)) != NOT_FOUND;) {
        jinja_push(run, &parts, string_value(text_slice(text, start, end)));
        start = end + separator.length;
    }
    jinja_push(run, &parts, string_value(text_slice(text, start, text.length)));
    return parts;
}

static struct list split_at_spaces(struct run *run, struct text text, uint64_t limit)
{
    struct list parts = {0};
    while ((text = jinja_strip(run, text, NULL, SIDE_LEFT)).length) {
        size_t end = parts.count < limit ? 0 : text.length;
        for (size_t next = end; end < text.length && !jinja_is_space(jinja_next_character(text, &next));)
            end = next;
        jinja_spend(run, end);
        jinja_push(run, &parts, string_value(text_slice(text, 0, end)));
        text = text_slice(text, end, text.length);
    }
    return parts;
}

static struct value string_split(const struct call *call)
{
    struct run *run = call->run;
    const struct value separator = jinja_argument(call, 0, "sep", none_value());
    const uint64_t limit = limit_argument(call, 1, "maxsplit");
    if (separator.kind == VALUE_NONE)
        return jinja_list(run, split_at_spaces(run, subject(call), limit));
    return jinja_list(run, split_at(run, subject(call), jinja_as_text(run, separator), limit));
}

struct value jinja_join(struct run *run, struct list values, struct text separator)
{
    struct builder result = {.run = run};
    jinja_spend(run, values.count);
    for (size_t i = 0; i < values.count; i++) {
        if (i > 0)
            jinja_write(&result, separator);
        jinja_write(&result, jinja_to_text(run, values.at[i]));
    }
    return string_value(jinja_built(&result));
}

static struct value string_join(const struct call *call)
{
    return jinja_join(call->run, jinja_elements(call->run, jinja_required(call, 0, "iterable")), subject(call));
}

static struct value string_replace(const struct call *call)
{
    const struct list parts =
        split_at(call->run, subject(call), text_argument(call, 0, "old"), limit_argument(call, 2, "count"));
    return jinja_join(call->run, parts, jinja_to_text(call->run, jinja_required(call, 1, "new")));
}

enum casing { CASING_LOWER, CASING_UPPER, CASING_FIRST, CASING_AFTER_NON_LETTER, CASING_AFTER_GAP };

/* `previous` is 0 at the start. */
static bool wants_capital(enum casing casing, int32_t previous)
{
    if (casing == CASING_AFTER_NON_LETTER)
        return utf8proc_tolower(previous) == utf8proc_toupper(previous);
    if (casing == CASING_AFTER_GAP)
        return jinja_is_space(previous) || (previous < 0x80 && strchr("-([{<", previous));
    return casing == CASING_UPPER || (casing == CASING_FIRST && previous == 0);
}

static struct text change_case(struct run *run, struct text text, enum casing casing)
{
    struct builder result = {.run = run};
    int32_t previous = 0;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        const int32_t character = jinja_next_character(text, &end);
        if (character < 0) {
            jinja_write(&result, text_slice(text, start, end));
            continue;
        }
        const int32_t changed =
            wants_capital(casing, previous) ? utf8proc_toupper(character) : utf8proc_tolower(character);
        jinja_write_character(&result, changed, text.quoted && text.quoted[start]);
        previous = character;
    }
    return jinja_built(&result);
}

struct text jinja_lower(struct run *run, struct text text)
{
    return change_case(run, text, CASING_LOWER);
}

static struct value string_lower(const struct call *call)
{
    return string_value(jinja_lower(call->run, subject(call)));
}

static struct value string_upper(const struct call *call)
{
    return string_value(change_case(call->run, subject(call), CASING_UPPER));
}

static struct value string_capitalize(const struct call *call)
{
    return string_value(change_case(call->run, subject(call), CASING_FIRST));
}

static struct value string_title(const struct call *call)
{
    return string_value(change_case(call->run, subject(call), CASING_AFTER_NON_LETTER));
}

static struct value filter_title(const struct call *call)
{
    return string_value(change_case(call->run, subject(call), CASING_AFTER_GAP));
}

struct text jinja_indentation(struct run *run, struct value width)
{
    if (width.kind == VALUE_STRING)
        return width.text;
    return jinja_operate(run, OPERATION_MULTIPLY, string_value(text_of(" ")), width).text;
}

static struct value filter_indent(const struct call *call)
{
    struct run *run = call->run;
    const struct text indentation = jinja_indentation(run, jinja_argument(call, 0, "width", integer_value(4)));
    const bool first = jinja_flag(call, 1, "first"), blank = jinja_flag(call, 2, "blank");
    const struct list lines = split_at(run, subject(call), text_of("\n"), UINT64_MAX);
    for (size_t i = 0; i < lines.count; i++)
        if (i == 0 ? first : blank || lines.at[i].text.length)
            lines.at[i].text = jinja_concatenate(run, indentation, lines.at[i].text);
    return jinja_join(run, lines, text_of("\n"));
}

const struct builtin jinja_string_methods[] = {
    {"capitalize", string_capitalize},
    {"endswith", string_endswith},
    {"find", string_find},
    {"join", string_join},
    {"lower", string_lower},
    {"lstrip", string_lstrip},
    {"replace", string_replace},
    {"rstrip", string_rstrip},
    {"split", string_split},
    {"startswith", string_startswith},
    {"strip", string_strip},
    {"title", string_title},
    {"upper", string_upper},
    {0},
};

const struct builtin jinja_string_filters[] = {
    {"capitalize", string_capitalize}, {"indent", filter_indent}, {"lower", string_lower}, {"replace", string_replace},
    {"title", filter_title},           {"trim", string_strip},    {"upper", string_upper}, {0},
};
