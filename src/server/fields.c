#include "server/fields.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NESTING_LIMIT 128
#define ESCAPE_LENGTH 6 /* of \uXXXX */

enum surrogate { SURROGATE_NONE, SURROGATE_HIGH, SURROGATE_LOW };

/* Which half of a pair the escape at `text` is. Reads no further than the NUL. */
static enum surrogate surrogate_at(const char *text)
{
    if (text[0] != '\\' || text[1] != 'u')
        return SURROGATE_NONE;
    char digits[5] = "";
    memcpy(digits, text + 2, strnlen(text + 2, 4));
    const long code = strtol(digits, NULL, 16);
    if (code < 0xD800 || code > 0xDFFF)
        return SURROGATE_NONE;
    return code < 0xDC00 ? SURROGATE_HIGH : SURROGATE_LOW;
}

/* Clients that cut UTF-16 strings send half a pair, for which Jansson would refuse the whole request. */
static void replace_lone_surrogates(char *json)
{
    char *escape = strchr(json, '\\');
    while (escape && escape[1]) {
        const enum surrogate half = surrogate_at(escape);
        if (half == SURROGATE_HIGH && surrogate_at(escape + ESCAPE_LENGTH) == SURROGATE_LOW)
            escape += ESCAPE_LENGTH;
        else if (half != SURROGATE_NONE)
            memcpy(escape + 2, (const char[]){'F', 'F', 'F', 'D'}, 4);
        escape = strchr(escape + 2, '\\');
    }
}

static bool nests_too_deep(const char *json)
{
    int depth = 0;
    bool in_string = false;
    for (const char *at = json; *at && depth <= NESTING_LIMIT; at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '"')
            in_string = !in_string;
        else if (!in_string)
            depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    }
    return depth > NESTING_LIMIT;
}

json_t *fields_parse(struct buffer *body, struct error *err)
{
    if (nests_too_deep(body->data)) {
        error_record(err, ERROR_USAGE, "the body is nested deeper than the limit of %d levels", NESTING_LIMIT);
        return NULL;
    }
    replace_lone_surrogates(body->data);
    json_error_t cause;
    json_t *root = json_loadb(body->data, body->length, JSON_ALLOW_NUL | JSON_DECODE_ANY, &cause);
    if (json_is_object(root))
        return root;
    if (root)
        error_record(err, ERROR_USAGE, "the body must be a JSON object");
    else
        error_record(err, ERROR_USAGE, "the body is not valid JSON at byte %d: %s", cause.position, cause.text);
    json_decref(root);
    return NULL;
}

json_t *fields_get(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool fields_read_bool(const json_t *object, const char *name, bool *value, struct error *err)
{
    const json_t *field = fields_get(object, name);
    if (!field)
        return true;
    if (!json_is_boolean(field))
        return error_set(err, ERROR_USAGE, "%s must be true or false", name);
    *value = json_is_true(field);
    return true;
}

static bool read_list(const json_t *field, const char *name, const struct option_row *row, struct options *options,
                      struct error *err)
{
    const size_t count = json_is_array(field) ? json_array_size(field) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(field) ? json_array_get(field, i) : field;
        const char *text = json_string_value(item);
        if (!text || strlen(text) != json_string_length(item))
            return error_set(err, ERROR_USAGE, "%s must be a string or an array of strings, without U+0000", name);
        if (!option_parse(row, name, text, options, err))
            return false;
    }
    return true;
}

static bool read_number(const json_t *field, const char *name, const struct option_row *row, struct options *options,
                        struct error *err)
{
    char text[32];
    if (json_is_integer(field))
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(field));
    else if (json_is_real(field))
        snprintf(text, sizeof text, "%.15g", json_real_value(field));
    else
        return error_set(err, ERROR_USAGE, "%s must be a number", name);
    return option_parse(row, name, text, options, err);
}

bool fields_read_option(const json_t *object, const char *name, const char *option, struct options *options,
                        struct error *err)
{
    const json_t *field = fields_get(object, name);
    const struct option_row *row = option_find(OPTIONS_REPLY, option);
    if (!field)
        return true;
    return row->kind == OPTION_LIST ? read_list(field, name, row, options, err)
                                    : read_number(field, name, row, options, err);
}
