#include "chat/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <utf8proc.h>

#include "base/numbers.h"

/* Writing a real number and reading it back. */
enum { STEPS_PER_CONVERSION = 40 };

struct printer {
    struct builder out;
    const struct print_style *style;
    int level;
};

static void put(struct printer *printer, const char *string)
{
    jinja_write(&printer->out, text_of(string));
}

/* The fewest digits that read back as the same number. */
static void print_real(struct printer *printer, double real)
{
    if (!isfinite(real)) {
        const bool json = printer->style->json;
        put(printer, real < 0 ? "-" : "");
        put(printer, isnan(real) ? (json ? "NaN" : "nan") : (json ? "Infinity" : "inf"));
        return;
    }
    char scientific[32];
    const int decimals = numbers_shortest_digits(real) - 1;
    snprintf(scientific, sizeof scientific, "%.*e", decimals, real);
    jinja_spend(printer->out.run, STEPS_PER_CONVERSION * (size_t)(decimals + 1));
    const int exponent = (int)strtol(scientific + strcspn(scientific, "e") + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        put(printer, scientific);
    else
        jinja_write_format(&printer->out, "%.*f", MAX(decimals - exponent, 1), real);
}

static bool needs_code(const struct print_style *style, int32_t character)
{
    if (character < 0x7f)
        return character >= 0 && character < ' ';
    if (style->json)
        return style->ascii;
    const utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS; /* separators and controls */
}

static void print_code(struct printer *printer, uint32_t character)
{
    struct builder *out = &printer->out;
    if (!printer->style->json && character <= 0xff)
        jinja_write_format(out, "\\x%02x", character);
    else if (character <= 0xffff)
        jinja_write_format(out, "\\u%04x", character);
    else if (printer->style->json)
        jinja_write_format(out, "\\u%04x\\u%04x", 0xd7c0 + (character >> 10), 0xdc00 + (character & 0x3ff));
    else
        jinja_write_format(out, "\\U%08x", character);
}

/* The letter that follows a backslash for this character, or 0. */
static char escape_letter(const struct print_style *style, int32_t character, char quote)
{
    switch (character) {
    case '\n':
        return 'n';
    case '\r':
        return 'r';
    case '\t':
        return 't';
    case '\b':
        return style->json ? 'b' : 0;
    case '\f':
        return style->json ? 'f' : 0;
    default:
        return character == quote || character == '\\' ? (char)character : 0;
    }
}

static void print_string(struct printer *printer, struct text text)
{
    const bool doubled =
        printer->style->json || (memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length));
    const char *quote = doubled ? "\"" : "'";
    put(printer, quote);
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        const int32_t character = jinja_next_character(text, &end);
        const char letter = escape_letter(printer->style, character, *quote);
        if (letter)
            jinja_write_format(&printer->out, "\\%c", letter);
        else if (needs_code(printer->style, character))
            print_code(printer, (uint32_t)character);
        else
            jinja_write(&printer->out, text_slice(text, start, end));
    }
    put(printer, quote);
}

static void break_line(struct printer *printer)
{
    if (!printer->style->indents)
        return;
    put(printer, "\n");
    jinja_spend(printer->out.run, (size_t)printer->level);
    for (int i = 0; i < printer->level; i++)
        jinja_write(&printer->out, printer->style->indent);
}

static void print_value(struct printer *printer, struct value value);

static void print_key(struct printer *printer, struct value key)
{
    const char *quote = printer->style->json && key.kind != VALUE_STRING ? "\"" : "";
    put(printer, quote);
    print_value(printer, key);
    put(printer, quote);
    jinja_write(&printer->out, printer->style->key_separator);
}

static void print_items(struct printer *printer, struct items items, const char *open, const char *close)
{
    struct run *run = printer->out.run;
    if (printer->style->sorts_keys && items.keys.count)
        items = (struct items){jinja_sort(run, items.keys, items.keys, false),
                               jinja_sort(run, items.values, items.keys, false)};
    jinja_enter(run);
    put(printer, open);
    printer->level++;
    for (size_t i = 0; i < items.values.count; i++) {
        if (i > 0)
            jinja_write(&printer->out, printer->style->item_separator);
        break_line(printer);
        if (items.keys.count)
            print_key(printer, items.keys.at[i]);
        print_value(printer, items.values.at[i]);
    }
    printer->level--;
    if (items.values.count)
        break_line(printer);
    put(printer, close);
    jinja_leave(run);
}

static void print_value(struct printer *printer, struct value value)
{
    const bool json = printer->style->json;
    if (value.kind == VALUE_NONE)
        put(printer, json ? "null" : "None");
    else if (value.kind == VALUE_BOOL)
        put(printer, value.integer ? (json ? "true" : "True") : (json ? "false" : "False"));
    else if (value.kind == VALUE_INTEGER)
        jinja_write_format(&printer->out, "%" PRId64, value.integer);
    else if (value.kind == VALUE_REAL)
        print_real(printer, value.real);
    else if (value.kind == VALUE_STRING)
        print_string(printer, value.text);
    else if (value.kind == VALUE_TUPLE && !json)
        print_items(printer, *value.items, "(", value.items->values.count == 1 ? ",)" : ")");
    else if (is_list(value))
        print_items(printer, *value.items, "[", "]");
    else if (value.kind == VALUE_DICT)
        print_items(printer, *value.items, "{", "}");
    else if (value.kind == VALUE_UNDEFINED && !json)
        put(printer, "Undefined");
    else
        jinja_mismatch(printer->out.run, "data to print", value);
}

struct text jinja_print(struct run *run, struct value value, const struct print_style *style)
{
    struct printer printer = {.out = {.run = run}, .style = style};
    print_value(&printer, value);
    return jinja_built(&printer.out);
}

struct text jinja_to_text(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value.text;
    if (value.kind == VALUE_UNDEFINED)
        return text_of("");
    return jinja_print(run, value,
                       &(struct print_style){.item_separator = text_of(", "), .key_separator = text_of(": ")});
}
