#include "chat/conversation.h"

#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"

static const char *const effort_names[] = {
    [EFFORT_MINIMAL] = "minimal", [EFFORT_LOW] = "low",     [EFFORT_MEDIUM] = "medium",
    [EFFORT_HIGH] = "high",       [EFFORT_XHIGH] = "xhigh", [EFFORT_MAX] = "max",
};

void conversation_free(struct conversation *conversation)
{
    json_decref(conversation->messages);
    json_decref(conversation->tools);
    json_decref(conversation->unlisted_tools);
    json_decref(conversation->schema);
    *conversation = (struct conversation){0};
}

bool message_has_role(const json_t *message, const char *role)
{
    const char *found = json_string_value(json_object_get(message, "role"));
    return found && strcmp(found, role) == 0;
}

/* Jansson's constructors return NULL for want of memory, and its setters fail on a NULL. Strings are not checked for
 * valid UTF-8, since the tokenizer takes any bytes. */
static json_t *append(struct conversation *conversation, json_t **array, json_t *item)
{
    if (!*array)
        *array = json_array();
    if (json_array_append_new(*array, item) == 0)
        return item;
    conversation->failed = true;
    return NULL;
}

static json_t *new_message(struct conversation *conversation, const char *role)
{
    return append(conversation, &conversation->messages,
                  json_pack("{s:o, s:s}", "role", json_string_nocheck(role), "content", ""));
}

static json_t *assistant_message(struct conversation *conversation)
{
    json_t *last = json_array_get(conversation->messages, json_array_size(conversation->messages) - 1);
    return message_has_role(last, "assistant") ? last : new_message(conversation, "assistant");
}

static void add_paragraph(struct conversation *conversation, json_t *message, const char *key, const char *text,
                          size_t length)
{
    if (length == 0)
        return;
    const json_t *old = json_object_get(message, key);
    struct buffer joined = {0};
    if (json_string_length(old)) {
        buffer_append(&joined, json_string_value(old), json_string_length(old));
        buffer_append_text(&joined, "\n\n");
    }
    buffer_append(&joined, text, length);
    if (joined.failed || json_object_set_new(message, key, json_stringn_nocheck(joined.data, joined.length)) != 0)
        conversation->failed = true;
    buffer_free(&joined);
}

void conversation_add(struct conversation *conversation, const char *role, const char *text, size_t length)
{
    json_t *message =
        strcmp(role, "assistant") == 0 ? assistant_message(conversation) : new_message(conversation, role);
    add_paragraph(conversation, message, "content", text, length);
}

void conversation_add_reasoning(struct conversation *conversation, const char *text, size_t length)
{
    add_paragraph(conversation, assistant_message(conversation), "reasoning_content", text, length);
}

void conversation_add_call(struct conversation *conversation, const char *id, const char *name, json_t *arguments)
{
    json_t *message = assistant_message(conversation);
    json_t *calls = json_incref(json_object_get(message, "tool_calls"));
    append(conversation, &calls,
           json_pack("{s:s*, s:s, s:{s:s, s:o}}", "id", id, "type", "function", "function", "name", name, "arguments",
                     arguments));
    conversation->failed |= json_object_set_new(message, "tool_calls", calls) != 0;
}

void conversation_add_result(struct conversation *conversation, const char *id, const char *text, size_t length)
{
    json_t *message = new_message(conversation, "tool");
    add_paragraph(conversation, message, "content", text, length);
    conversation->failed |= id && json_object_set_new(message, "tool_call_id", json_string(id)) != 0;
}

void conversation_add_tool(struct conversation *conversation, const char *name, const char *description,
                           json_t *parameters, bool listed)
{
    append(conversation, listed ? &conversation->tools : &conversation->unlisted_tools,
           json_pack("{s:s, s:{s:s, s:s*, s:O*}}", "type", "function", "function", "name", name, "description",
                     description, "parameters", parameters));
}

static json_t *find_among(const json_t *tools, const char *name)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (strcmp(json_string_value(json_object_get(function, "name")), name) == 0)
            return function;
    }
    return NULL;
}

json_t *conversation_find_tool(const struct conversation *conversation, const char *name)
{
    json_t *tool = find_among(conversation->tools, name);
    return tool ? tool : find_among(conversation->unlisted_tools, name);
}

bool conversation_set_effort(struct conversation *conversation, const char *word)
{
    if (strcmp(word, "none") == 0) {
        conversation->thinking = THINKING_OFF;
        return true;
    }
    for (size_t effort = EFFORT_MINIMAL; effort < COUNT_OF(effort_names); effort++) {
        if (strcmp(word, effort_names[effort]) == 0) {
            conversation->effort = (enum effort)effort;
            return true;
        }
    }
    return false;
}

const char *effort_name(enum effort effort)
{
    return effort_names[effort];
}
