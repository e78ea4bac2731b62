#include "server/api/tools.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "chat/calls/call.h"
#include "server/api/fields.h"
#include "server/http.h"

/* A short reference stands for a long definition, so many of them could make a prompt of any size. */
static bool announce(struct reader *reader, struct buffer *text, const char *news, const char *tool, struct error *err)
{
    const size_t before = text->length;
    buffer_printf(text, "%s%s%s", before ? "\n" : "", news, tool);
    reader->conversation->repeated_bytes += text->length - before;
    if (text->failed)
        return error_no_memory(err, "a message");
    return reader->conversation->repeated_bytes <= HTTP_BODY_LIMIT ||
           error_set(err, ERROR_USAGE, "the references to tools stand for more than %s; refer to each tool only once",
                     size_text(HTTP_BODY_LIMIT).text);
}

bool tools_describe(struct reader *reader, const char *name, struct buffer *text, struct error *err)
{
    const json_t *tool = conversation_find_tool(reader->conversation, name);
    char *definition = tool ? json_dumps(tool, JSON_REAL_PRECISION(15)) : NULL;
    text->failed |= tool && !definition;
    if (tool)
        json_object_set(reader->callable, name, json_true());
    const bool ok = announce(reader, text, "You can now call this tool: ", definition ? definition : name, err);
    free(definition);
    return ok;
}

static void list_once(struct reader *reader, const char *name)
{
    json_t *tool = conversation_find_tool(reader->conversation, name);
    if (json_object_get(reader->listed, name) != tool)
        conversation_list_tool(reader->conversation, name);
    json_object_set(reader->listed, name, tool);
}

bool tools_offer(struct reader *reader, const char *name, struct error *err)
{
    if (json_object_get(reader->hosted, name) && !conversation_find_tool(reader->conversation, name))
        return true;
    if (!conversation_find_tool(reader->conversation, name))
        return error_set(err, ERROR_USAGE, "the tool '%.200s' has not been declared; add it to the tools", name);
    if (reader->announcement)
        return tools_describe(reader, name, reader->announcement, err);
    list_once(reader, name);
    json_object_set(reader->callable, name, json_true());
    return true;
}

bool tools_withdraw(struct reader *reader, const char *name, struct error *err)
{
    json_object_del(reader->callable, name);
    json_object_del(reader->deferred, name);
    return !reader->announcement ||
           announce(reader, reader->announcement, "You can no longer call this tool: ", name, err);
}

void tools_withdraw_all(struct reader *reader)
{
    json_decref(reader->callable);
    reader->callable = json_object();
    if (reader->announcement)
        buffer_append_text(reader->announcement, "You can no longer call the tools that you had until here.");
}

bool tools_read_change(struct reader *reader, json_t *item, item_fn *read, struct error *err)
{
    struct buffer note = {0};
    /* A template explains how to call tools only if it lists some. */
    reader->announcement = reader->conversation->tools ? &note : NULL;
    const bool ok = read(reader, item, err) && (!note.failed || error_no_memory(err, "a message"));
    reader->announcement = NULL;
    if (note.length)
        conversation_add(reader->conversation, "system", note.data, note.length);
    buffer_free(&note);
    return ok;
}

/* Templates show only a name, a description and a schema. Leaves `text` empty if there is nothing to say. */
static void join_description(struct reader *reader, const json_t *tool, const char *description, struct buffer *text)
{
    if (reader->preface && *reader->preface)
        buffer_printf(text, "About the tools of %s: %s\n\n", reader->namespace, reader->preface);
    reader->preface = NULL;
    if (description)
        buffer_append_text(text, description);
    const json_t *examples = fields_get(tool, "input_examples");
    if (json_array_size(examples)) {
        char *json = json_dumps(examples, JSON_REAL_PRECISION(15));
        buffer_printf(text, "%sExamples of arguments: %s", text->length ? "\n\n" : "", json ? json : "");
        text->failed |= !json;
        free(json);
    }
    if (fields_get(tool, "output_schema"))
        reader_leave_out(reader, "the field", "output_schema");
}

bool tools_add(struct reader *reader, const json_t *tool, const char *name, const char *schema_field, struct error *err)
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
    reader->tool_count++;
    struct buffer about = {0};
    join_description(reader, tool, description, &about);
    conversation_add_tool(reader->conversation, name, about.data, schema, false);
    reader->conversation->failed |= about.failed;
    buffer_free(&about);
    if (strict)
        conversation_make_strict(reader->conversation, name);
    if (reader->conversation->failed)
        return error_no_memory(err, "a tool");
    if (!deferred || reader->offers_deferred)
        return tools_offer(reader, name, err);
    json_object_set(reader->deferred, name, json_true());
    json_object_set(reader->callable, name, json_true());
    return true;
}

bool tools_add_typed(struct reader *reader, const json_t *tool, const char *name, const struct typed_tool *typed,
                     struct error *err)
{
    json_t *function = json_copy((json_t *)tool);
    if (!fields_get(tool, "description"))
        json_object_set_new(function, "description", json_string(typed->description));
    if (!fields_get(tool, "parameters"))
        json_object_set_new(function, "parameters",
                            fields_parse_object(typed->schema, strlen(typed->schema), &reader->json_room));
    const bool ok = function ? tools_add(reader, function, name, "parameters", err) : error_no_memory(err, "a tool");
    json_decref(function);
    return ok;
}

void tools_leave_out(struct reader *reader, const json_t *tool)
{
    const char *type = json_string_value(fields_get(tool, "type")), *name = json_string_value(fields_get(tool, "name"));
    json_object_set_new(reader->hosted, name ? name : type, json_string(type));
    reader_leave_out(reader, "the tool", type ? type : "");
}

bool tools_refuse_left_out(const char *name, struct error *err)
{
    return error_set(err, ERROR_USAGE,
                     "the tool '%.100s' is unavailable on this server, which has only tools that the client runs and "
                     "that need no pictures; declare such a tool in its place, or remove it",
                     name);
}

void tools_list_deferred(struct reader *reader)
{
    for (void *tool = json_object_iter(reader->deferred); tool; tool = json_object_iter_next(reader->deferred, tool))
        list_once(reader, json_object_iter_key(tool));
}

static bool refuse_hosted(const struct reader *reader, const char *name, struct error *err)
{
    const char *type = json_string_value(json_object_get(reader->hosted, name));
    return tools_refuse_left_out(type ? type : name, err);
}

/* What has been withdrawn may not be called. */
static void narrow_allowed(struct reader *reader)
{
    struct conversation *conversation = reader->conversation;
    json_t *allowed = conversation->allowed_tools;
    if (!allowed && json_object_size(reader->callable) < json_object_size(conversation->functions))
        conversation->allowed_tools = json_incref(reader->callable);
    for (void *tool = json_object_iter(allowed), *next; tool; tool = next) {
        next = json_object_iter_next(allowed, tool);
        if (!json_object_get(reader->callable, json_object_iter_key(tool)))
            json_object_del(allowed, json_object_iter_key(tool));
    }
}

bool tools_finish(struct reader *reader, struct error *err)
{
    struct conversation *conversation = reader->conversation;
    const char *required = conversation->required_tool;
    if (conversation->tool_choice == TOOLS_NONE)
        return true;
    /* With nothing else to call, a model makes up what the tool would have said. */
    if (json_object_size(reader->hosted) && !conversation->functions)
        return refuse_hosted(reader, json_object_iter_key(json_object_iter(reader->hosted)), err);
    if (required && json_object_get(reader->hosted, required) && !conversation_find_tool(conversation, required))
        return refuse_hosted(reader, required, err);
    if (required && conversation_find_tool(conversation, required) && !json_object_get(reader->callable, required))
        return error_set(err, ERROR_USAGE, "tool_choice names '%.200s', which has been removed", required);
    narrow_allowed(reader);
    if (!conversation->allowed_tools || json_object_size(conversation->allowed_tools))
        return true;
    if (conversation->tool_choice == TOOLS_REQUIRED)
        return error_set(err, ERROR_USAGE, "tool_choice requires a call, but no tool is allowed");
    conversation->tool_choice = TOOLS_NONE;
    return true;
}
