#include "server/api/fields.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chat/calls/repair.h"
#include "server/shortage.h"
#include "serving/reply_text.h"

#define NESTING_LIMIT 128
#define CONTAINER_VALUES 5
#define SEED_KEY "\"seed\""
#define DECODING (JSON_ALLOW_NUL | JSON_DECODE_ANY)

enum surrogate { SURROGATE_NONE, SURROGATE_HIGH, SURROGATE_LOW };

/* Which half of a pair the escape at `text` is. Reads no further than the NUL. */
static enum surrogate surrogate_at(const char *text)
{
    const long code = repair_escaped_code(text, strnlen(text, ESCAPE_LENGTH));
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

bool fields_check_room(ptrdiff_t room, struct error *err)
{
    return room >= 0 ||
           error_set(err, ERROR_USAGE,
                     "the request has more JSON values than the limit of %d, in which a member counts as 2 "
                     "and an object or an array as 5; send less",
                     FIELDS_VALUE_LIMIT);
}

/* Goes by the punctuation, so that nothing is allocated for a body that is refused. */
static bool check_shape(const char *json, ptrdiff_t *room, struct error *err)
{
    int depth = 0;
    bool in_string = false;
    for (const char *at = json; *at && depth <= NESTING_LIMIT; at++) {
        if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '"') {
            in_string = !in_string;
        } else if (!in_string) {
            const bool opens = *at == '[' || *at == '{';
            depth += opens - (*at == ']' || *at == '}');
            *room -= opens ? CONTAINER_VALUES - 1 : *at == ',' || *at == ':';
        }
    }
    if (depth > NESTING_LIMIT)
        return error_set(err, ERROR_USAGE, "the body is nested deeper than the limit of %d levels", NESTING_LIMIT);
    return fields_check_room(*room, err);
}

/* Jansson would refuse a whole request for one integer of 2^63 or more, such as a schema's maximum. These become reals,
 * but a request's seed needs every digit, and becomes a string. */
static json_t *load_with_huge_integers(const struct buffer *body, bool is_request, json_error_t *cause)
{
    struct buffer text = {0};
    const char *last_string = "";
    bool in_string = false;
    int depth = 0;
    for (const char *at = body->data; *at;) {
        const size_t number = in_string ? 0 : strspn(at, "0123456789+-.eE");
        const size_t length = number ? number : *at == '\\' && at[1] ? 2 : 1;
        in_string ^= *at == '"';
        last_string = in_string && *at == '"' ? at : last_string;
        depth += in_string ? 0 : (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        char *end = NULL;
        errno = 0;
        if (!number || !strtoll(at, &end, 10) || errno != ERANGE || end != at + number)
            buffer_append(&text, at, length);
        else if (is_request && depth == 1 && strncmp(last_string, SEED_KEY, strlen(SEED_KEY)) == 0)
            buffer_printf(&text, "\"%.*s\"", (int)length, at);
        else
            buffer_printf(&text, "%.*s.0", (int)length, at);
        at += length;
    }
    shortage_note(text.failed);
    json_t *root = text.failed ? NULL : json_loadb(text.data, text.length, DECODING, cause);
    buffer_free(&text);
    return root;
}

static json_t *parse(struct buffer *body, bool is_request, ptrdiff_t *room, struct error *err)
{
    buffer_drop_byte_order_mark(body);
    if (!check_shape(body->data, room, err))
        return NULL;
    replace_lone_surrogates(body->data);
    json_error_t cause;
    json_t *root = json_loadb(body->data, body->length, DECODING, &cause);
    if (!root && json_error_code(&cause) == json_error_numeric_overflow)
        root = load_with_huge_integers(body, is_request, &cause);
    if (json_is_object(root))
        return root;
    if (root)
        error_record(err, ERROR_USAGE, "the body must be a JSON object");
    else
        error_record(err, ERROR_USAGE, "the body is not valid JSON at byte %d: %s", cause.position, cause.text);
    json_decref(root);
    return NULL;
}

json_t *fields_parse(struct buffer *body, ptrdiff_t *room, struct error *err)
{
    return parse(body, true, room, err);
}

json_t *fields_parse_object(const char *text, size_t length, ptrdiff_t *room)
{
    struct buffer copy = {0};
    struct error err;
    buffer_append(&copy, text, length);
    shortage_note(copy.failed);
    json_t *object = copy.failed ? NULL : parse(&copy, false, room ? room : &(ptrdiff_t){FIELDS_VALUE_LIMIT}, &err);
    buffer_free(&copy);
    return object;
}

json_t *fields_get(const json_t *object, const char *name)
{
    const size_t length = strcspn(name, ".");
    json_t *value = json_object_getn(object, name, length);
    if (name[length])
        return fields_get(value, name + length + 1);
    return json_is_null(value) ? NULL : value;
}

bool fields_is(const json_t *object, const char *name, const char *text)
{
    const json_t *found = fields_get(object, name);
    return json_is_string(found) && json_string_length(found) == strlen(text) &&
           strcmp(json_string_value(found), text) == 0;
}

bool fields_read(const json_t *object, const char *name, json_type type, json_t **value, struct error *err)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "an array", [JSON_STRING] = "a string"};
    *value = fields_get(object, name);
    return !*value || json_typeof(*value) == type || error_set(err, ERROR_USAGE, "%s must be %s", name, names[type]);
}

bool fields_read_text(const json_t *object, const char *name, const char **text, struct error *err)
{
    json_t *field;
    const bool ok = fields_read(object, name, JSON_STRING, &field, err);
    *text = json_string_value(field);
    return ok && (!*text || strlen(*text) == json_string_length(field) ||
                  error_set(err, ERROR_USAGE, "%s must be a string without U+0000", name));
}

bool fields_require_text(const json_t *object, const char *name, const char **text, struct error *err)
{
    return fields_read_text(object, name, text, err) &&
           (*text || error_set(err, ERROR_USAGE, "%s is required, as a string", name));
}

bool fields_read_integer(const json_t *object, const char *name, int low, int high, int *value, struct error *err)
{
    const json_t *field = fields_get(object, name);
    if (!field)
        return true;
    const double number = high == INT_MAX ? fmin(json_number_value(field), high) : json_number_value(field);
    if (!json_is_number(field) || number != floor(number) || number < low || number > high)
        return error_set(err, ERROR_USAGE, "%s must be a whole number from %d to %d", name, low, high);
    *value = (int)number;
    return true;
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
    if (row->kind == OPTION_SEED && json_is_string(field))
        return read_list(field, name, row, options, err);
    if (row->high == INT_MAX && json_number_value(field) > INT_MAX)
        snprintf(text, sizeof text, "%d", INT_MAX);
    else if (json_is_integer(field))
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

bool fields_read_ids(const json_t *array, const char *name, struct token_list *ids, struct error *err)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        const json_int_t id = json_integer_value(item);
        if (!json_is_integer(item) || id < 0 || id > INT32_MAX)
            return error_set(err, ERROR_USAGE, "%s[%zu] is not a token id; send one array of ids", name, i);
        if (!token_list_append(ids, (int32_t)id, err))
            return false;
    }
    return true;
}

json_t *fields_any_text(const char *text, size_t length)
{
    struct reply_text valid = {.stops = &(struct option_list){.count = 0}};
    struct error err;
    json_t *string =
        reply_text_add(&valid, text, length, true, &err) ? json_stringn(valid.text.data, valid.ready) : NULL;
    reply_text_free(&valid);
    shortage_note(!string);
    return string;
}

bool fields_append(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) == 0)
        return true;
    json_decref(*array);
    *array = NULL;
    return false;
}
