#include "server/api/openai_tools.h"

#include <string.h>

#include "base/numbers.h"
#include "server/api/fields.h"

static const struct openai_typed_tool {
    struct typed_tool tool;
    struct typed_call call;
} typed_tools[] = {
    // clang-format off
    {{"tool_search", "Finds more tools, which can then be called.",
      JSON_TEXT({"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]})},
     {"tool_search_call", "arguments", "{}"}},
    {{"shell", "Runs shell commands one after another, and returns their output.",
      JSON_TEXT({"type": "object", "properties": {
          "commands": {"type": "array", "items": {"type": "string"}},
          "timeout_ms": {"type": "integer"},
          "max_output_length": {"type": "integer"}}, "required": ["commands"]})},
     {"shell_call", "action", JSON_TEXT({"commands": []})}},
    {{"local_shell", "Runs a program with its arguments, and returns its output.",
      JSON_TEXT({"type": "object", "properties": {
          "command": {"type": "array", "items": {"type": "string"}},
          "env": {"type": "object", "additionalProperties": {"type": "string"}},
          "working_directory": {"type": "string"},
          "timeout_ms": {"type": "integer"}}, "required": ["command"]})},
     {"local_shell_call", "action", JSON_TEXT({"type": "exec", "command": [], "env": {}})}},
    {{"apply_patch", "Creates, changes or deletes one file. To create it, diff is its lines, each after a +. To change "
      "it, diff is hunks that begin with a line @@, in which a space, - or + marks a line as kept, removed or added.",
      JSON_TEXT({"type": "object", "properties": {
          "type": {"enum": ["create_file", "update_file", "delete_file"]},
          "path": {"type": "string"},
          "diff": {"type": "string"}}, "required": ["type", "path"]})},
     {"apply_patch_call", "operation", JSON_TEXT({"type": "update_file", "path": "", "diff": ""})}},
    // clang-format on
};

static const struct openai_typed_tool *find_typed(const char *type)
{
    for (size_t i = 0; type && i < COUNT_OF(typed_tools); i++)
        if (strcmp(type, typed_tools[i].tool.type) == 0 || strcmp(type, typed_tools[i].call.item_type) == 0)
            return &typed_tools[i];
    return NULL;
}

const struct typed_call *openai_find_typed_call(const char *type, const char **tool_type)
{
    const struct openai_typed_tool *typed = find_typed(type);
    *tool_type = typed ? typed->tool.type : NULL;
    return typed ? &typed->call : NULL;
}

json_t *openai_flat_name(const char *namespace, const char *name)
{
    if (!namespace || !*namespace)
        return json_string(name);
    return json_sprintf("%s%s%s", namespace, namespace[strlen(namespace) - 1] == '_' ? "" : "__", name);
}

json_t *openai_custom_input(const struct buffer *arguments)
{
    json_t *object = fields_parse_object(arguments->data, arguments->length, NULL);
    json_t *named = json_object_get(object, CUSTOM_INPUT);
    json_t *input = named ? named : json_object_iter_value(json_object_iter(object)); /* whatever the model called it */
    input = json_is_string(input) ? json_incref(input)
                                  : json_stringn(arguments->length ? arguments->data : "", arguments->length);
    json_decref(object);
    return input;
}

/* Returns the name that the model sees, or NULL for want of memory. */
static const char *remember_form(struct reader *reader, const char *type, const char *name)
{
    json_t *form = json_pack("{s:o, s:s, s:s, s:s*}", "flat", openai_flat_name(reader->namespace, name), "type", type,
                             "name", name, "namespace", reader->namespace);
    const char *flat = json_string_value(json_object_get(form, "flat"));
    if (json_object_set_new(reader->forms, flat, form) != 0)
        return NULL;
    json_object_set(json_object_get(reader->namespaces, reader->namespace), flat, json_true());
    return flat;
}

static bool add_custom(struct reader *reader, const json_t *tool, const char *name, struct error *err)
{
    const char *flat, *nested;
    if (!fields_read_text(tool, "format.definition", &flat, err) ||
        !fields_read_text(tool, "format.grammar.definition", &nested, err))
        return false;
    const char *grammar = flat ? flat : nested;
    if (grammar)
        reader_leave_out(reader, "enforcing the grammar of", name);
    json_t *about = json_sprintf("The tool's input as plain text%s%s", grammar ? ", in this grammar:\n" : ".",
                                 grammar ? grammar : "");
    json_t *function =
        json_pack("{s:O?, s:O?, s:{s:s, s:{s:{s:s, s:o}}, s:[s]}}", "description", fields_get(tool, "description"),
                  "defer_loading", fields_get(tool, "defer_loading"), "parameters", "type", "object", "properties",
                  CUSTOM_INPUT, "type", "string", "description", about, "required", CUSTOM_INPUT);
    const bool ok = function ? tools_add(reader, function, name, "parameters", err) : error_no_memory(err, "a tool");
    json_decref(function);
    return ok;
}

static bool add_named(struct reader *reader, const json_t *tool, bool custom, struct error *err)
{
    const char *name;
    if (!fields_require_text(tool, "name", &name, err))
        return false;
    const char *flat = remember_form(reader, custom ? "custom" : "function", name);
    if (!flat)
        return error_no_memory(err, "a tool");
    return custom ? add_custom(reader, tool, flat, err) : tools_add(reader, tool, flat, "parameters", err);
}

static bool add_namespace(struct reader *reader, const json_t *group, struct error *err)
{
    const char *outer = reader->namespace;
    if (!fields_require_text(group, "name", &reader->namespace, err) ||
        !fields_read_text(group, "description", &reader->preface, err))
        return false;
    if (!json_object_get(reader->namespaces, reader->namespace))
        json_object_set_new(reader->namespaces, reader->namespace, json_object());
    const bool ok = reader_each(reader, group, "tools", openai_read_tool, err);
    reader->namespace = outer;
    reader->preface = NULL;
    return ok;
}

static bool runs_at_client(const json_t *tool)
{
    if (fields_is(tool, "type", "tool_search"))
        return fields_is(tool, "execution", "client");
    return !fields_get(tool, "environment") || fields_is(tool, "environment.type", "local");
}

bool openai_read_tool(struct reader *reader, json_t *tool, struct error *err)
{
    const char *type;
    if (!fields_require_text(tool, "type", &type, err))
        return false;
    if (strcmp(type, "function") == 0 || strcmp(type, "custom") == 0)
        return add_named(reader, tool, strcmp(type, "custom") == 0, err);
    if (strcmp(type, "namespace") == 0)
        return add_namespace(reader, tool, err);
    const struct openai_typed_tool *typed = find_typed(type);
    if (!typed || !runs_at_client(tool)) {
        tools_leave_out(reader, tool);
        return true;
    }
    reader->client_searches |= strcmp(type, "tool_search") == 0;
    if (json_array_size(fields_get(tool, "environment.skills")))
        reader_leave_out(reader, "the field", "environment.skills");
    const char *flat = remember_form(reader, type, type);
    return flat ? tools_add_typed(reader, tool, flat, &typed->tool, err) : error_no_memory(err, "a tool");
}

bool openai_read_chat_tool(struct reader *reader, json_t *tool, struct error *err)
{
    const bool custom = fields_is(tool, "type", "custom");
    const json_t *definition = fields_get(tool, custom ? "custom" : "function");
    if (json_is_object(definition))
        return add_named(reader, definition, custom, err);
    if (custom || fields_is(tool, "type", "function") || !json_is_string(fields_get(tool, "type")))
        return error_set(err, ERROR_USAGE,
                         "a tool must be {\"type\": \"function\", \"function\": {...}}, or the same with custom");
    tools_leave_out(reader, tool);
    return true;
}

static bool each_member(struct reader *reader, json_t *members, tool_name_fn *visit, struct error *err)
{
    /* Many references to one large namespace would otherwise take quadratic time. */
    reader->json_room -= (ptrdiff_t)json_object_size(members);
    bool ok = reader_check_size(reader, err);
    for (void *member = json_object_iter(members); ok && member; member = json_object_iter_next(members, member))
        ok = visit(reader, json_object_iter_key(member), err);
    return ok;
}

bool openai_each_named(struct reader *reader, const json_t *reference, tool_name_fn *visit, struct error *err)
{
    const char *type, *name, *namespace;
    const json_t *inner = fields_get(reference, fields_is(reference, "type", "custom") ? "custom" : "function");
    if (!fields_read_text(reference, "type", &type, err) ||
        !fields_read_text(inner ? inner : reference, "name", &name, err) ||
        !fields_read_text(reference, "namespace", &namespace, err))
        return false;
    if (fields_is(reference, "type", "namespace") && json_object_get(reader->namespaces, name))
        return each_member(reader, json_object_get(reader->namespaces, name), visit, err);
    if (name && !fields_is(reference, "type", "mcp")) {
        json_t *flat = openai_flat_name(namespace, name);
        const bool ok = flat ? visit(reader, json_string_value(flat), err) : error_no_memory(err, "a tool");
        json_decref(flat);
        return ok;
    }
    if (!type || strcmp(type, "function") == 0 || strcmp(type, "custom") == 0)
        return error_set(err, ERROR_USAGE, "the tool's name is required, as a string");
    if (fields_is(json_object_get(reader->forms, type), "type", type))
        return visit(reader, type, err);
    reader_leave_out(reader, "the tool", type);
    return true;
}

static bool allow(struct reader *reader, const char *name, struct error *err)
{
    if (!conversation_find_tool(reader->conversation, name))
        return error_set(err, ERROR_USAGE, "it names '%.200s', which is not among the tools", name);
    return json_object_set(reader->conversation->allowed_tools, name, json_true()) == 0 ||
           error_no_memory(err, "a tool");
}

static bool read_allowed(struct reader *reader, json_t *reference, struct error *err)
{
    return openai_each_named(reader, reference, allow, err);
}

static bool read_choice(struct reader *reader, json_t *choice, struct error *err)
{
    struct conversation *conversation = reader->conversation;
    const bool lists = fields_is(choice, "type", "allowed_tools");
    const json_t *list = fields_get(choice, "allowed_tools") ? fields_get(choice, "allowed_tools") : choice;
    if (lists && fields_get(list, "mode") && !fields_is(list, "mode", "auto") && !fields_is(list, "mode", "required"))
        return error_set(err, ERROR_USAGE, "mode must be \"auto\" or \"required\"");
    conversation->tool_choice = !lists || fields_is(list, "mode", "required") ? TOOLS_REQUIRED : TOOLS_AUTO;
    conversation->allowed_tools = json_object();
    if (!(lists ? reader_each(reader, list, "tools", read_allowed, err) : read_allowed(reader, choice, err)))
        return false;
    const json_t *first = lists ? json_array_get(fields_get(list, "tools"), 0) : choice;
    const char *first_type = json_string_value(fields_get(first, "type"));
    if (first_type && json_object_size(conversation->allowed_tools) == 0)
        return tools_refuse_left_out(first_type, err);
    if (!lists && json_object_size(conversation->allowed_tools) == 1) {
        const char *name = json_object_iter_key(json_object_iter(conversation->allowed_tools));
        conversation->required_tool = json_string_value(fields_get(conversation_find_tool(conversation, name), "name"));
    }
    return true;
}

bool openai_read_tool_choice(struct reader *reader, const json_t *body, struct error *err)
{
    json_t *choice = fields_get(body, "tool_choice");
    if (fields_is(body, "tool_choice", "none"))
        reader->conversation->tool_choice = TOOLS_NONE;
    else if (fields_is(body, "tool_choice", "required"))
        reader->conversation->tool_choice = TOOLS_REQUIRED;
    else if (choice && !json_is_object(choice) && !fields_is(body, "tool_choice", "auto"))
        return error_set(err, ERROR_USAGE, "tool_choice must be \"auto\", \"none\", \"required\" or name tools");
    if (!json_is_object(choice) || read_choice(reader, choice, err))
        return true;
    error_prefix(err, "tool_choice");
    return false;
}
