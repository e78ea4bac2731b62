/* OpenAI's text completions: a prompt is continued as it is, with no chat template. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/numbers.h"
#include "server/fields.h"
#include "server/openai.h"
#include "server/service.h"

struct completion {
    struct service *service;
    json_t *body;
    struct job job;
    struct buffer text;
    char id[48];
    json_int_t created;
    bool stream, usage_chunk;
};

/* Fields that would change the answer if we honoured them. Each is accepted with the value that asks for nothing. */
static const struct {
    const char *name, *neutral;
} unsupported_fields[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"echo", "false"},
    {"logprobs", "false"},
    {"n_probs", "0"},
    {"suffix", "\"\""},
    {"logit_bias", "{}"},
    {"grammar", "\"\""},
    {"json_schema", "{}"},
    {"response_format", "{\"type\":\"text\"}"},
};

static bool check_supported(const json_t *body, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(unsupported_fields); i++) {
        const char *name = unsupported_fields[i].name;
        const json_t *value = fields_get(body, name);
        if (!value)
            continue;
        json_t *neutral = json_loads(unsupported_fields[i].neutral, JSON_DECODE_ANY, NULL);
        const bool harmless = json_equal(value, neutral);
        json_decref(neutral);
        if (!harmless)
            return error_set(err, ERROR_USAGE, "the field '%s' is not supported with this value; leave it out", name);
    }
    return true;
}

static bool read_ids(const json_t *array, struct token_list *prompt, struct error *err)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        const json_int_t id = json_integer_value(item);
        if (!json_is_integer(item) || id < 0 || id > INT32_MAX)
            return error_set(err, ERROR_USAGE, "prompt[%zu] is not a token id; send one string or one array of ids", i);
        if (!token_list_append(prompt, (int32_t)id, err))
            return false;
    }
    return true;
}

static bool read_prompt(const json_t *field, const struct tokenizer *tokenizer, struct token_list *prompt,
                        struct error *err)
{
    const json_t *first = json_array_get(field, 0);
    if (json_array_size(field) == 1 && (json_is_string(first) || json_is_array(first)))
        field = first; /* a batch of one */
    if (json_is_string(field))
        return tokenizer_encode(tokenizer, json_string_value(field), json_string_length(field),
                                ENCODE_SPECIAL | ENCODE_BOS, prompt, err);
    if (json_is_array(field))
        return read_ids(field, prompt, err);
    return error_set(err, ERROR_USAGE, "prompt is required, as a string or an array of token ids");
}

static bool read_request(struct completion *c, struct buffer *json, struct error *err)
{
    struct generation *request = &c->job.task.request;
    request->use_cache = true;
    c->body = fields_parse(json, err);
    return c->body && check_supported(c->body, err) && fields_read_bool(c->body, "stream", &c->stream, err) &&
           fields_read_bool(fields_get(c->body, "stream_options"), "include_usage", &c->usage_chunk, err) &&
           fields_read_bool(c->body, "cache_prompt", &request->use_cache, err) &&
           openai_read_reply_options(c->body, c->service->options, &request->reply, err) &&
           read_prompt(fields_get(c->body, "prompt"), c->service->tokenizer, &request->prompt, err) &&
           generate_check_prompt(c->service->info, &request->prompt, err);
}

static void refuse(const struct completion *c, struct http_request *request, struct error *err)
{
    const size_t count = c->job.task.request.prompt.count;
    const int context = c->service->info->context;
    if (count <= (size_t)context) {
        openai_send_error(request, err->code == ERROR_USAGE ? HTTP_BAD_REQUEST : HTTP_FAILED, NULL, err->message);
        return;
    }
    /* Clients recognise an overflow by this wording. */
    error_record(err, ERROR_USAGE,
                 "This model's maximum context length is %d tokens. The prompt has %zu tokens; shorten it, or start "
                 "the server with a larger --ctx.",
                 context, count);
    openai_send_error(request, HTTP_BAD_REQUEST, "context_length_exceeded", err->message);
}

/* A reply or a chunk. The last of them carries the totals. */
static json_t *envelope(const struct completion *c, json_t *choices, bool last)
{
    const struct generation_result *result = &c->job.task.result;
    // clang-format off
    return json_pack("{s:s, s:s, s:I, s:O, s:o, s:o*, s:o*}",
                     "id", c->id,
                     "object", "text_completion",
                     "created", c->created,
                     "model", c->service->model_name,
                     "choices", choices,
                     "usage", last ? openai_usage(result) : NULL,
                     "timings", last ? openai_timings(c->service->info, result) : NULL);
    // clang-format on
}

static json_t *choices_of(const struct completion *c, bool finished)
{
    if (c->text.failed)
        return NULL;
    return json_pack("[{s:i, s:s%, s:n, s:s?}]", "index", 0, "text", c->text.data, c->text.length, "logprobs",
                     "finish_reason", finished ? openai_finish_reason(&c->job.task.result) : NULL);
}

static enum http_status failure_status(enum job_state state)
{
    return state == JOB_DROPPED ? HTTP_UNAVAILABLE : HTTP_FAILED;
}

static json_t *failure(const struct completion *c, enum job_state state)
{
    return openai_error(failure_status(state), NULL,
                        state == JOB_DROPPED ? "the server is shutting down" : c->job.task.failure.message);
}

static bool produce_events(void *context, struct buffer *events)
{
    struct completion *c = context;
    c->text.length = 0;
    const enum job_state state = job_poll(&c->job, &c->text);
    const bool done = state == JOB_DONE;
    if (c->text.length || done)
        http_append_event(events, envelope(c, choices_of(c, done), done && !c->usage_chunk));
    if (state <= JOB_RUNNING)
        return true;
    if (!done)
        http_append_event(events, failure(c, state));
    else if (c->usage_chunk)
        http_append_event(events, envelope(c, json_array(), true));
    buffer_append_text(events, "data: [DONE]\n\n");
    return false;
}

static void send_whole(struct completion *c, struct http_request *request)
{
    enum job_state state;
    while ((state = job_poll(&c->job, &c->text)) <= JOB_RUNNING)
        if (http_client_left(request))
            return;
    if (state == JOB_DONE)
        http_send_json(request, HTTP_OK, envelope(c, choices_of(c, true), true));
    else
        http_send_json(request, failure_status(state), failure(c, state));
}

static void release(void *context)
{
    struct completion *c = context;
    job_release(&c->job);
    token_list_free(&c->job.task.request.prompt);
    buffer_free(&c->text);
    json_decref(c->body);
    free(c);
}

void completions_answer(struct service *service, struct http_request *request)
{
    static atomic_uint serial;
    struct completion *c = malloc(sizeof *c);
    if (!c)
        return;
    *c = (struct completion){.service = service, .created = time(NULL)};
    snprintf(c->id, sizeof c->id, "cmpl-%llx-%u", c->created, atomic_fetch_add(&serial, 1));
    struct error err;
    if (!read_request(c, &request->body, &err)) {
        refuse(c, request, &err);
        release(c);
        return;
    }
    queue_submit(&service->queue, &c->job);
    if (c->stream) {
        http_send_stream(request, (struct http_stream){produce_events, release, c});
        return;
    }
    send_whole(c, request);
    release(c);
}
