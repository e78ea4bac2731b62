#include "chat/reply.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "chat/prompt.h"

static bool check_tool_choice(const struct conversation *conversation, struct error *err)
{
    if (conversation->tool_choice != TOOLS_REQUIRED)
        return true;
    if (conversation->required_tool && !conversation_find_tool(conversation, conversation->required_tool))
        return error_set(err, ERROR_USAGE, "tool_choice names '%.200s', which is not among the tools",
                         conversation->required_tool);
    return conversation->required_tool || conversation->tools ||
           error_set(err, ERROR_USAGE, "tool_choice requires a call, but there are no tools");
}

static bool check_opening(const struct conversation *conversation, struct error *err)
{
    return !conversation->schema || !conversation_opening(conversation) ||
           error_set(err, ERROR_USAGE,
                     "a schema cannot hold a reply that has been begun; remove the assistant's last message");
}

/* The tools stay in the prompt, so that the cache still serves it. */
static bool forbid_calls(struct reply *reply, struct generation *request, struct error *err)
{
    const int32_t opener = reply->parser.template->call_open;
    if (reply->parser.conversation->tool_choice != TOOLS_NONE || opener < 0)
        return true;
    reply->biases = calloc(request->bias_count + 1, sizeof *reply->biases);
    if (!reply->biases)
        return error_no_memory(err, "the logit biases");
    if (request->bias_count)
        memcpy(reply->biases, request->biases, request->bias_count * sizeof *reply->biases);
    reply->biases[request->bias_count++] = (struct logit_bias){opener, -INFINITY};
    request->biases = reply->biases;
    return true;
}

/* Returns how many there are. With a schema, the answer is either that or a call. */
static size_t list_constrained_tools(const struct conversation *conversation, struct constraint_tool *tools)
{
    const bool required = conversation->tool_choice == TOOLS_REQUIRED;
    if (!required && !(conversation->schema && conversation->tool_choice == TOOLS_AUTO))
        return 0;
    const char *named = required ? conversation->required_tool : NULL;
    const size_t count = named ? 1 : json_array_size(conversation->tools);
    for (size_t i = 0; i < count; i++) {
        const json_t *tool = named ? conversation_find_tool(conversation, named)
                                   : json_object_get(json_array_get(conversation->tools, i), "function");
        const char *name = json_string_value(json_object_get(tool, "name"));
        tools[i] = (struct constraint_tool){name, json_object_get(tool, "parameters"),
                                            json_object_get(conversation->strict_tools, name) != NULL};
    }
    return count;
}

static enum constraint_reasoning expected_reasoning(const struct reply_parser *parser)
{
    if (parser->reasoning)
        return CONSTRAINT_REASONING_OPEN;
    return parser->template->think_open >= 0 && parser->conversation->thinking != THINKING_OFF
               ? CONSTRAINT_REASONING_OPTIONAL
               : CONSTRAINT_REASONING_NONE;
}

static bool constrain(struct reply *reply, const struct token_trie *trie, struct generation *request, struct error *err)
{
    const struct conversation *conversation = reply->parser.conversation;
    const enum constraint_reasoning reasoning = expected_reasoning(&reply->parser);
    const bool required = conversation->tool_choice == TOOLS_REQUIRED;
    const bool budget = conversation->limits_thinking && reasoning != CONSTRAINT_REASONING_NONE;
    if (!conversation_is_constrained(conversation) && !budget)
        return true;
    struct constraint_tool *tools = calloc(json_array_size(conversation->tools) + 1, sizeof *tools);
    if (!tools)
        return error_no_memory(err, "the tools");
    const struct constraint_request wanted = {
        .schema = required ? NULL : conversation->schema,
        .tools = tools,
        .tool_count = list_constrained_tools(conversation, tools),
        .form = reply->parser.template->call_form,
        .parallel = !conversation->one_call && !conversation->required_tool,
        .reasoning = reasoning,
        .reasoning_budget = budget ? conversation->thinking_budget : OPTION_AUTO,
    };
    reply->constraint = constraint_create(trie, &wanted, err);
    free(tools);
    if (reply->constraint)
        request->guide = constraint_guide(reply->constraint);
    return reply->constraint != NULL;
}

bool reply_open(struct reply *reply, const struct token_trie *trie, struct generation *request, struct error *err)
{
    struct reply_parser *parser = &reply->parser;
    if (!check_tool_choice(parser->conversation, err) || !check_opening(parser->conversation, err) ||
        !prompt_encode(parser->template, parser->conversation, &reply->prompt, err))
        return false;
    request->prompt = reply->prompt;
    parser->reasoning = prompt_opens_reasoning(parser->template, &reply->prompt);
    parser->stops = request->reply.stops;
    request->reply.stops.count = 0;
    return forbid_calls(reply, request, err) && constrain(reply, trie, request, err);
}

bool reply_add_token(struct reply *reply, int32_t id)
{
    reply->token_is_text = reply_parser_add(&reply->parser, id);
    return !reply->parser.over && !reply->parser.failed;
}

bool reply_end(struct reply *reply, struct generation_result *result, struct error *err)
{
    struct reply_parser *parser = &reply->parser;
    reply_parser_end(parser, result->finish != FINISH_END_TOKEN);
    if (parser->over)
        result->finish = parser->stop ? FINISH_STOP_STRING : FINISH_END_TOKEN;
    return !parser->failed || error_no_memory(err, "the reply");
}

void reply_close(struct reply *reply)
{
    reply_parser_free(&reply->parser);
    token_list_free(&reply->prompt);
    free(reply->biases);
    constraint_destroy(reply->constraint);
}
