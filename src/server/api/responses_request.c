#include "server/api/responses_request.h"

#include <string.h>

#include "base/numbers.h"
#include "server/api/content.h"
#include "server/api/fields.h"
#include "server/api/openai.h"

/* The server stores nothing. */
static const struct unsupported_field unsupported[] = {
    {"previous_response_id", "\"\""},
    {"conversation", "\"\""},
    {"prompt", "{}"},
    {"background", "false"},
};

struct namespace
{
    struct answer *answer;
    const char *name; /* NULL at the top */
};

/* Returns a JSON string. */
static json_t *flat_name(const char *namespace, const char *name)
{
    if (!namespace || !*namespace)
        return json_string(name);
    return json_sprintf("%s%s%s", namespace, namespace[strlen(namespace) - 1] == '_' ? "" : "__", name);
}

static bool add_custom_tool(struct conversation *conversation, const json_t *tool, const char *name, struct error *err)
{
    const char *grammar = json_string_value(fields_get(fields_get(tool, "format"), "definition"));
    json_t *about = json_sprintf("The tool's input as plain text%s%s", grammar ? ", in this grammar:\n" : ".",
                                 grammar ? grammar : "");
    json_t *function = json_pack("{s:O?, s:{s:s, s:{s:{s:s, s:o}}, s:[s]}}", "description",
                                 fields_get(tool, "description"), "parameters", "type", "object", "properties",
                                 CUSTOM_INPUT, "type", "string", "description", about, "required", CUSTOM_INPUT);
    const bool ok =
        function ? content_add_tool(conversation, function, name, "parameters", err) : error_no_memory(err, "a tool");
    json_decref(function);
    return ok;
}

/* Tools of other types run on OpenAI's machines. */
static bool read_tool(void *context, json_t *tool, struct error *err)
{
    const struct namespace *namespace = context;
    struct answer *answer = namespace->answer;
    const bool custom = fields_is(tool, "type", "custom"), group = fields_is(tool, "type", "namespace");
    if (!custom && !group && !fields_is(tool, "type", "function"))
        return true;
    const char *name;
    if (!fields_require_text(tool, "name", &name, err))
        return false;
    if (group)
        return content_read_each(tool, "tools", read_tool, &(struct namespace){answer, name}, err);
    json_t *note = json_pack("{s:o, s:s, s:s*, s:b}", "flat", flat_name(namespace->name, name), "name", name,
                             "namespace", namespace->name, "custom", custom);
    const char *flat = json_string_value(json_object_get(note, "flat"));
    if (json_object_set_new(answer->notes, flat, note) != 0)
        return error_no_memory(err, "a tool");
    return custom ? add_custom_tool(&answer->conversation, tool, flat, err)
                  : content_add_tool(&answer->conversation, tool, flat, "parameters", err);
}

static bool read_reasoning(struct conversation *conversation, const json_t *item, struct error *err)
{
    const json_t *content = fields_get(item, "content"), *carried = fields_get(item, "encrypted_content");
    const size_t prefix = strlen(REASONING_PREFIX);
    if (!json_is_string(carried) || strncmp(json_string_value(carried), REASONING_PREFIX, prefix) != 0)
        return content_add_reasoning(conversation, json_array_size(content) ? content : fields_get(item, "summary"),
                                     err);
    conversation_add_reasoning(conversation, json_string_value(carried) + prefix, json_string_length(carried) - prefix);
    return true;
}

static bool read_call(struct conversation *conversation, const json_t *item, bool custom, struct error *err)
{
    const char *id, *name, *namespace;
    if (!fields_read_text(item, "call_id", &id, err) || !fields_require_text(item, "name", &name, err) ||
        !fields_read_text(item, "namespace", &namespace, err))
        return false;
    json_t *flat = flat_name(namespace, name);
    if (custom)
        conversation_add_call(conversation, id, json_string_value(flat),
                              json_pack("{s:O*}", CUSTOM_INPUT, fields_get(item, "input")));
    else
        content_add_call(conversation, id, json_string_value(flat), fields_get(item, "arguments"));
    json_decref(flat);
    return true;
}

/* Items of other types come from tools that run on OpenAI's machines. */
static bool read_item(void *conversation, json_t *item, struct error *err)
{
    const char *role, *id;
    if (!fields_get(item, "type") || fields_is(item, "type", "message"))
        return fields_require_text(item, "role", &role, err) &&
               content_add_message(conversation, role, fields_get(item, "content"), err);
    if (fields_is(item, "type", "reasoning"))
        return read_reasoning(conversation, item, err);
    if (fields_is(item, "type", "function_call") || fields_is(item, "type", "custom_tool_call"))
        return read_call(conversation, item, fields_is(item, "type", "custom_tool_call"), err);
    if (fields_is(item, "type", "function_call_output") || fields_is(item, "type", "custom_tool_call_output"))
        return fields_read_text(item, "call_id", &id, err) &&
               content_add_result(conversation, id, fields_get(item, "output"), err);
    return !fields_is(item, "type", "item_reference") ||
           error_set(err, ERROR_USAGE, "the server stores no items; send the item itself, as with \"store\": false");
}

static bool read_input(const json_t *body, struct conversation *conversation, struct error *err)
{
    const json_t *input = fields_get(body, "input");
    if (json_is_string(input))
        return content_add_message(conversation, "user", input, err);
    if (json_array_size(input) == 0)
        return error_set(err, ERROR_USAGE, "input is required, as a string or an array of at least one item");
    return content_read_each(body, "input", read_item, conversation, err);
}

bool responses_include(const struct answer *answer, const char *extra)
{
    const json_t *include = fields_get(answer->body, "include");
    for (size_t i = 0; i < json_array_size(include); i++) {
        const char *item = json_string_value(json_array_get(include, i));
        if (item && strcmp(item, extra) == 0)
            return true;
    }
    return false;
}

bool responses_read_request(struct answer *answer, struct error *err)
{
    struct conversation *conversation = &answer->conversation;
    const json_t *body = answer->body;
    answer->notes = json_object();
    return openai_check_supported(body, unsupported, COUNT_OF(unsupported), err) &&
           content_read_each(body, "tools", read_tool, &(struct namespace){answer, NULL}, err) &&
           content_add_message(conversation, "system", fields_get(body, "instructions"), err) &&
           read_input(body, conversation, err) && openai_read_choices(body, conversation, err) &&
           openai_read_format(fields_get(fields_get(body, "text"), "format"), conversation, err) &&
           (!responses_include(answer, "message.output_text.logprobs") ||
            openai_want_logprobs(answer, "top_logprobs", err));
}
