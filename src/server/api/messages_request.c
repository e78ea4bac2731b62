#include "server/api/messages_request.h"

#include <limits.h>
#include <string.h>

#include "server/api/content.h"
#include "server/api/fields.h"

/* Tools with a type of their own run on Anthropic's machines, or are known only to its models. */
static bool read_tool(void *conversation, json_t *tool, struct error *err)
{
    if (fields_get(tool, "type") && !fields_get(tool, "input_schema"))
        return true;
    return content_add_tool(conversation, tool, NULL, "input_schema", err);
}

static bool read_assistant_block(void *conversation, json_t *block, struct error *err)
{
    if (fields_is(block, "type", "thinking"))
        return content_add_reasoning(conversation, fields_get(block, "thinking"), err);
    if (fields_is(block, "type", "text"))
        return content_add_message(conversation, "assistant", block, err);
    if (!fields_is(block, "type", "tool_use"))
        return true;
    const char *id, *name;
    if (!fields_read_text(block, "id", &id, err) || !fields_require_text(block, "name", &name, err))
        return false;
    content_add_call(conversation, id, name, fields_get(block, "input"));
    return true;
}

/* A user's message holds tool results and text in any order. */
struct user_turn {
    struct conversation *conversation;
    struct buffer text;
};

static void flush_text(struct user_turn *turn)
{
    if (turn->text.length)
        conversation_add(turn->conversation, "user", turn->text.data, turn->text.length);
    turn->text.length = 0;
}

static bool read_user_block(void *context, json_t *block, struct error *err)
{
    struct user_turn *turn = context;
    if (!fields_is(block, "type", "tool_result"))
        return content_read(turn->conversation, block, &turn->text, err);
    flush_text(turn);
    const char *id;
    if (json_is_true(fields_get(block, "is_error")))
        buffer_append_text(&turn->text, "Error:");
    if (!fields_read_text(block, "tool_use_id", &id, err) ||
        !content_read(turn->conversation, fields_get(block, "content"), &turn->text, err))
        return false;
    conversation_add_result(turn->conversation, id, turn->text.data, turn->text.length);
    turn->text.length = 0;
    return true;
}

static bool read_message(void *conversation, json_t *message, struct error *err)
{
    const json_t *content = fields_get(message, "content");
    const char *role;
    if (!fields_require_text(message, "role", &role, err))
        return false;
    if (json_is_array(content) && strcmp(role, "assistant") == 0)
        return content_read_each(message, "content", read_assistant_block, conversation, err);
    if (!json_is_array(content) || strcmp(role, "user") != 0)
        return content_add_message(conversation, role, content, err);
    struct user_turn turn = {.conversation = conversation};
    const bool ok = content_read_each(message, "content", read_user_block, &turn, err);
    flush_text(&turn);
    buffer_free(&turn.text);
    return ok;
}

static bool read_tool_choice(const json_t *choice, struct conversation *conversation, struct error *err)
{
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

static bool read_thinking(const json_t *body, struct conversation *conversation, struct error *err)
{
    json_t *thinking;
    const char *effort;
    if (!fields_read(body, "thinking", JSON_OBJECT, &thinking, err) ||
        !fields_read_integer(thinking, "budget_tokens", 0, INT_MAX, &conversation->thinking_budget, err) ||
        !fields_read_text(fields_get(body, "output_config"), "effort", &effort, err))
        return false;
    conversation->thinking = !thinking || fields_is(thinking, "type", "disabled") ? THINKING_OFF : THINKING_ON;
    conversation->limits_thinking = fields_get(thinking, "budget_tokens") != NULL;
    if (effort)
        conversation_set_effort(conversation, effort);
    return true;
}

static bool read_format(const json_t *body, struct conversation *conversation, struct error *err)
{
    const json_t *format = fields_get(fields_get(body, "output_config"), "format");
    if (!format)
        format = fields_get(body, "output_format");
    conversation->schema = json_incref(fields_get(format, "schema"));
    return !format || conversation->schema ||
           error_set(err, ERROR_USAGE, "the output's format must be {\"type\": \"json_schema\", \"schema\": {...}}");
}

bool messages_read_request(struct answer *answer, struct error *err)
{
    struct conversation *conversation = &answer->conversation;
    const json_t *body = answer->body;
    if (json_array_size(fields_get(body, "messages")) == 0)
        return error_set(err, ERROR_USAGE, "messages is required, as an array of at least one message");
    conversation->continues = true;
    return content_read_each(body, "tools", read_tool, conversation, err) &&
           content_add_message(conversation, "system", fields_get(body, "system"), err) &&
           content_read_each(body, "messages", read_message, conversation, err) &&
           read_tool_choice(fields_get(body, "tool_choice"), conversation, err) &&
           read_thinking(body, conversation, err) && read_format(body, conversation, err);
}
