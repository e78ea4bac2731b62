#include "server/api/anthropic_tools.h"

#include <string.h>

#include "base/numbers.h"
#include "server/api/fields.h"

/* A type is one of these, followed by a date. */
static const struct typed_tool typed_tools[] = {
    // clang-format off
    {"bash_", "Runs a command in a bash session that keeps its state between calls, or restarts that session.",
     JSON_TEXT({"type": "object", "properties": {"command": {"type": "string"}, "restart": {"type": "boolean"}}})},
    {"text_editor_", "Works on text files. view shows a folder, or a file's lines within view_range. create writes "
     "file_text. str_replace puts new_str in the place of old_str, which must occur exactly once. insert puts "
     "insert_text after the line insert_line.",
     JSON_TEXT({"type": "object", "properties": {
         "command": {"enum": ["view", "create", "str_replace", "insert"]},
         "path": {"type": "string"},
         "view_range": {"type": "array", "items": {"type": "integer"}},
         "file_text": {"type": "string"},
         "old_str": {"type": "string"},
         "new_str": {"type": "string"},
         "insert_line": {"type": "integer"},
         "insert_text": {"type": "string"}}, "required": ["command", "path"]})},
    {"memory_", "Keeps notes between conversations, as files under /memories; view that folder before any task. "
     "view shows a folder, or a file's lines within view_range. create writes file_text. str_replace puts new_str in "
     "the place of old_str. insert puts insert_text after the line insert_line. delete removes path. rename moves "
     "old_path to new_path.",
     JSON_TEXT({"type": "object", "properties": {
         "command": {"enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
         "path": {"type": "string"},
         "view_range": {"type": "array", "items": {"type": "integer"}},
         "file_text": {"type": "string"},
         "old_str": {"type": "string"},
         "new_str": {"type": "string"},
         "insert_line": {"type": "integer"},
         "insert_text": {"type": "string"},
         "old_path": {"type": "string"},
         "new_path": {"type": "string"}}, "required": ["command"]})},
    {"wait_", "Waits until a call that is still running has a result.",
     JSON_TEXT({"type": "object", "properties": {"timeout_seconds": {"type": "integer"}}})},
    // clang-format on
};

static bool begins_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool read_tool(struct reader *reader, json_t *tool, struct error *err)
{
    const char *type;
    if (!fields_read_text(tool, "type", &type, err))
        return false;
    if (!type || strcmp(type, "custom") == 0 || fields_get(tool, "input_schema"))
        return tools_add(reader, tool, NULL, "input_schema", err);
    for (size_t i = 0; i < COUNT_OF(typed_tools); i++)
        if (begins_with(type, typed_tools[i].type))
            return tools_add_typed(reader, tool, NULL, &typed_tools[i], err);
    tools_leave_out(reader, tool);
    return true;
}

bool anthropic_read_tools(struct reader *reader, const json_t *body, struct error *err)
{
    if (!reader_each(reader, body, "tools", read_tool, err))
        return false;
    /* Without the server's search, deferred tools are for a search of the client's, or for a tool_addition. */
    bool server_searches = false;
    for (void *tool = json_object_iter(reader->hosted); tool; tool = json_object_iter_next(reader->hosted, tool))
        server_searches |= begins_with(json_string_value(json_object_iter_value(tool)), "tool_search_tool");
    if (server_searches)
        tools_list_deferred(reader);
    reader->offers_deferred = true;
    return true;
}

static bool read_change(struct reader *reader, json_t *block, struct error *err)
{
    const bool adds = fields_is(block, "type", "tool_addition");
    const char *type, *name;
    if (!fields_require_text(block, "tool.type", &type, err))
        return false;
    if (adds && strcmp(type, "tool_definition") == 0)
        return read_tool(reader, fields_get(block, "tool.definition"), err);
    if (strcmp(type, "tool_reference") == 0)
        return fields_require_text(block, "tool.name", &name, err) &&
               (adds ? tools_offer(reader, name, err) : tools_withdraw(reader, name, err));
    tools_leave_out(reader, fields_get(block, "tool"));
    return true;
}

bool anthropic_read_tool_change(struct reader *reader, json_t *block, struct error *err)
{
    return tools_read_change(reader, block, read_change, err);
}

bool anthropic_read_tool_choice(const json_t *body, struct conversation *conversation, struct error *err)
{
    const json_t *choice = fields_get(body, "tool_choice");
    if (!fields_read_bool(choice, "disable_parallel_tool_use", &conversation->one_call, err))
        return false;
    if (!choice || fields_is(choice, "type", "auto"))
        return true;
    conversation->tool_choice = fields_is(choice, "type", "none") ? TOOLS_NONE : TOOLS_REQUIRED;
    if (fields_is(choice, "type", "tool"))
        return fields_require_text(choice, "name", &conversation->required_tool, err);
    return conversation->tool_choice == TOOLS_NONE || fields_is(choice, "type", "any") ||
           error_set(err, ERROR_USAGE, "tool_choice must have the type auto, any, tool or none");
}
