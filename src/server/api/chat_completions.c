/* OpenAI's chat completions. */
#include <string.h>

#include "base/numbers.h"
#include "server/api/content.h"
#include "server/api/fields.h"
#include "server/api/openai.h"

static const struct openai_kind reply_kind = {"chatcmpl-", "chat.completion"};
static const struct openai_kind chunk_kind = {"chatcmpl-", "chat.completion.chunk"};

static const struct unsupported_field unsupported[] = {
    {"n", "1"},
    {"functions", "[]"},
    {"grammar", "\"\""},
    {"modalities", "[\"text\"]"},
};

static bool read_tool(void *conversation, json_t *tool, struct error *err)
{
    const json_t *function = fields_get(tool, "function");
    if (!json_is_object(function))
        return error_set(err, ERROR_USAGE, "a tool must be {\"type\": \"function\", \"function\": {...}}");
    return content_add_tool(conversation, function, NULL, "parameters", err);
}

static bool read_call(void *conversation, json_t *call, struct error *err)
{
    const json_t *function = fields_get(call, "function");
    const char *id, *name;
    if (!fields_read_text(call, "id", &id, err) || !fields_require_text(function, "name", &name, err))
        return false;
    content_add_call(conversation, id, name, fields_get(function, "arguments"));
    return true;
}

static bool read_message(void *conversation, json_t *message, struct error *err)
{
    const json_t *content = fields_get(message, "content"), *reasoning = fields_get(message, "reasoning_content");
    const char *role, *id;
    if (!fields_require_text(message, "role", &role, err))
        return false;
    if (strcmp(role, "tool") == 0)
        return fields_read_text(message, "tool_call_id", &id, err) &&
               content_add_result(conversation, id, content, err);
    if (!content_add_message(conversation, role, content, err))
        return false;
    return strcmp(role, "assistant") != 0 ||
           (content_add_reasoning(conversation, reasoning ? reasoning : fields_get(message, "reasoning"), err) &&
            content_read_each(message, "tool_calls", read_call, conversation, err));
}

static bool read_request(struct answer *answer, struct error *err)
{
    struct conversation *conversation = &answer->conversation;
    const json_t *body = answer->body;
    bool logprobs = false;
    if (json_array_size(fields_get(body, "messages")) == 0)
        return error_set(err, ERROR_USAGE, "messages is required, as an array of at least one message");
    return openai_check_supported(body, unsupported, COUNT_OF(unsupported), err) &&
           content_read_each(body, "tools", read_tool, conversation, err) &&
           content_read_each(body, "messages", read_message, conversation, err) &&
           openai_read_choices(body, conversation, err) && openai_read_schema(body, conversation, err) &&
           fields_read_bool(body, "logprobs", &logprobs, err) &&
           (!logprobs || openai_want_logprobs(answer, "top_logprobs", err));
}

/* `field` is "message" or "delta". */
static json_t *choices(struct answer *answer, const char *field, json_t *value, const char *finish_reason)
{
    size_t count = 0;
    const bool has_text = json_string_length(json_object_get(value, "content")) || finish_reason;
    const struct logprobs *tokens = has_text ? openai_take_logprobs(answer, &count) : NULL;
    json_t *logprobs = count || (answer->job.wants_logprobs && !answer->stream)
                           ? json_pack("{s:o, s:n}", "content", openai_logprob_list(answer, tokens, count), "refusal")
                           : json_null();
    return json_pack("[{s:i, s:o, s:o, s:s?}]", "index", 0, field, value, "logprobs", logprobs, "finish_reason",
                     finish_reason);
}

/* `index` may be NULL. */
static json_t *describe_call(const struct answer *answer, const struct part *call, json_t *index)
{
    return json_pack("{s:o*, s:o, s:s, s:{s:o, s:o}}", "index", index, "id", answer_id(answer, "call_", call), "type",
                     "function", "function", "name", answer_text(&call->name), "arguments", answer_text(&call->text));
}

/* NULL if there is none. */
static json_t *join_parts(struct answer *answer, enum reply_event kind)
{
    struct buffer text = {0};
    for (size_t i = 0; i < answer->part_count; i++)
        if (answer->parts[i].kind == kind)
            buffer_append(&text, answer->parts[i].text.data, answer->parts[i].text.length);
    json_t *string = text.length ? answer_text(&text) : NULL;
    answer->failed |= text.failed || (text.length && !string);
    buffer_free(&text);
    return string;
}

static json_t *whole(struct answer *answer)
{
    json_t *calls = answer->reply.parser.calls ? json_array() : NULL, *text = join_parts(answer, REPLY_TEXT);
    for (size_t i = 0; i < answer->part_count; i++)
        if (answer->parts[i].kind == REPLY_CALL)
            answer->failed |= !fields_append(&calls, describe_call(answer, &answer->parts[i], NULL));
    json_t *message =
        json_pack("{s:s, s:o?, s:o*, s:o*}", "role", "assistant", "content", text || calls ? text : json_string(""),
                  "reasoning_content", join_parts(answer, REPLY_REASONING), "tool_calls", calls);
    return openai_envelope(answer, reply_kind, choices(answer, "message", message, openai_finish_reason(answer)), true);
}

static void send_delta(struct answer *answer, json_t *delta)
{
    answer_send_data(answer, openai_envelope(answer, chunk_kind, choices(answer, "delta", delta, NULL), false));
}

static void begin(struct answer *answer)
{
    send_delta(answer, json_pack("{s:s, s:s}", "role", "assistant", "content", ""));
}

static json_t *call_index(const struct answer *answer, const struct part *call)
{
    json_int_t index = 0;
    for (const struct part *part = answer->parts; part < call; part++)
        index += part->kind == REPLY_CALL;
    return json_integer(index);
}

static void open_part(struct answer *answer, const struct part *part)
{
    if (part->kind == REPLY_CALL)
        send_delta(answer, json_pack("{s:[o]}", "tool_calls", describe_call(answer, part, call_index(answer, part))));
}

static void extend(struct answer *answer, const struct part *part, json_t *piece)
{
    if (part->kind == REPLY_CALL)
        send_delta(answer, json_pack("{s:[{s:o, s:{s:o}}]}", "tool_calls", "index", call_index(answer, part),
                                     "function", "arguments", piece));
    else
        send_delta(answer, json_pack("{s:o}", part->kind == REPLY_TEXT ? "content" : "reasoning_content", piece));
}

/* Some clients drop comments before their timers see them. */
static void keep_alive(struct answer *answer)
{
    send_delta(answer, json_object());
}

static void end(struct answer *answer)
{
    openai_end_stream(answer, chunk_kind, choices(answer, "delta", json_object(), openai_finish_reason(answer)));
}

void chat_completions_answer(struct service *service, struct http_request *request)
{
    static const struct api api = {
        .read = read_request,
        .describe_overflow = openai_describe_overflow,
        .whole = whole,
        .begin = begin,
        .open = open_part,
        .extend = extend,
        .keep_alive = keep_alive,
        .end = end,
        .fail = openai_fail_stream,
    };
    answer_request(service, request, &api);
}
