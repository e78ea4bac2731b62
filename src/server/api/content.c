#include "server/api/content.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "chat/calls/call.h"
#include "server/api/fields.h"
#include "server/http.h"

static void add_string(struct buffer *text, const json_t *string)
{
    if (text->length && json_string_length(string))
        buffer_append_text(text, "\n");
    buffer_append(text, json_string_value(string), json_string_length(string));
}

/* A tool that was not listed is described where a search finds it. */
static bool add_reference(struct conversation *conversation, const json_t *part, struct buffer *text, struct error *err)
{
    const char *name;
    if (!fields_require_text(part, "tool_name", &name, err))
        return false;
    const json_t *tool = conversation_find_tool(conversation, name);
    char *definition = tool ? json_dumps(tool, JSON_REAL_PRECISION(15)) : NULL;
    text->failed |= tool && !definition;
    buffer_printf(text, "%sYou can now call this tool: %s", text->length ? "\n" : "", definition ? definition : name);
    conversation->repeated_bytes += definition ? strlen(definition) : 0;
    free(definition);
    return conversation->repeated_bytes <= HTTP_BODY_LIMIT ||
           error_set(err, ERROR_USAGE, "the references to tools stand for more than %s; refer to each tool only once",
                     size_text(HTTP_BODY_LIMIT).text);
}

static bool read_part(struct conversation *conversation, const json_t *part, struct buffer *text, struct error *err)
{
    const json_t *source = fields_get(part, "source");
    const json_t *candidates[] = {part, fields_get(part, "text"), fields_get(part, "refusal"),
                                  fields_is(source, "type", "text") ? fields_get(source, "data") : NULL};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (json_is_string(candidates[i])) {
            add_string(text, candidates[i]);
            return true;
        }
    }
    const char *type = json_string_value(fields_get(part, "type"));
    if (!type || strstr(type, "text"))
        return error_set(err, ERROR_USAGE, "content must be a string, or an array of parts with a type and a text");
    if (strcmp(type, "tool_reference") == 0)
        return add_reference(conversation, part, text, err);
    const json_t *inner = fields_get(json_is_object(source) ? source : part, "content");
    if (json_is_array(inner) || json_is_string(inner))
        return content_read(conversation, inner, text, err);
    buffer_printf(text, "%s[%s was left out here, because this model reads only text.]", text->length ? "\n" : "",
                  strstr(type, "image") ? "An image" : "An attachment");
    return true;
}

bool content_read(struct conversation *conversation, const json_t *content, struct buffer *text, struct error *err)
{
    const size_t count = json_is_array(content) ? json_array_size(content) : content != NULL;
    for (size_t i = 0; i < count; i++)
        if (!read_part(conversation, json_is_array(content) ? json_array_get(content, i) : content, text, err))
            return false;
    return !text->failed || error_no_memory(err, "a message");
}

bool content_add_message(struct conversation *conversation, const char *role, const json_t *content, struct error *err)
{
    if (strcmp(role, "developer") == 0)
        role = "system";
    if (!conversation_check_role(role, err))
        return false;
    struct buffer text = {0};
    const bool ok = content_read(conversation, content, &text, err);
    conversation_add(conversation, role, text.data, text.length);
    buffer_free(&text);
    return ok;
}

bool content_add_reasoning(struct conversation *conversation, const json_t *content, struct error *err)
{
    struct buffer text = {0};
    const bool ok = content_read(conversation, content, &text, err);
    if (text.length)
        conversation_add_reasoning(conversation, text.data, text.length);
    buffer_free(&text);
    return ok;
}

bool content_add_result(struct conversation *conversation, const char *id, const json_t *content, struct error *err)
{
    struct buffer text = {0};
    const bool ok = content_read(conversation, content, &text, err);
    conversation_add_result(conversation, id, text.data, text.length);
    buffer_free(&text);
    return ok;
}

void content_add_call(struct conversation *conversation, const char *id, const char *name, json_t *arguments)
{
    json_t *object = json_is_object(arguments)
                         ? json_incref(arguments)
                         : fields_parse_object(json_string_value(arguments), json_string_length(arguments));
    /* A call that was cut short comes back on every later turn, so it cannot be an error. */
    if (!object) {
        const bool empty = !arguments || (json_is_string(arguments) && json_string_length(arguments) == 0);
        object = empty ? json_object() : json_pack("{s:O}", "arguments", arguments);
    }
    conversation_add_call(conversation, id, name, object);
}

bool content_add_tool(struct conversation *conversation, const json_t *tool, const char *name, const char *schema_field,
                      struct error *err)
{
    const char *description;
    json_t *schema;
    bool strict = false, deferred = false;
    if ((!name && !fields_require_text(tool, "name", &name, err)) ||
        !fields_read_text(tool, "description", &description, err) ||
        !fields_read(tool, schema_field, JSON_OBJECT, &schema, err) ||
        !fields_read_bool(tool, "strict", &strict, err) || !fields_read_bool(tool, "defer_loading", &deferred, err))
        return false;
    if (!call_name_is_valid(name, strlen(name)))
        return error_set(err, ERROR_USAGE, "a model cannot call a tool named '%.100s'; use letters, digits, _ and -",
                         name);
    if (strict)
        conversation_make_strict(conversation, name);
    conversation_add_tool(conversation, name, description, schema, !deferred);
    return true;
}

bool content_read_each(const json_t *object, const char *name, item_fn *read, void *context, struct error *err)
{
    json_t *array;
    if (!fields_read(object, name, JSON_ARRAY, &array, err))
        return false;
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *item = json_array_get(array, i);
        if (json_is_object(item) ? read(context, item, err) : error_set(err, ERROR_USAGE, "it must be an object"))
            continue;
        char place[64];
        snprintf(place, sizeof place, "%s[%zu]", name, i);
        error_prefix(err, place);
        return false;
    }
    return true;
}
