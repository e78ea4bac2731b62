#include "server/openai.h"

#include <string.h>

#include "base/numbers.h"
#include "engine/reply_text.h"
#include "server/fields.h"

static const struct reply_field {
    const char *name, *option;
    const char *minus_one; /* what other servers mean by -1, as the option's value */
} reply_fields[] = {
    {"max_tokens", "max-tokens", "auto"},
    {"stop", "stop", NULL},
    {"temperature", "temp", NULL},
    {"top_k", "top-k", "0"},
    {"top_p", "top-p", NULL},
    {"min_p", "min-p", NULL},
    {"repeat_penalty", "repeat-penalty", NULL},
    {"repetition_penalty", "repeat-penalty", NULL},
    {"presence_penalty", "presence-penalty", NULL},
    {"frequency_penalty", "frequency-penalty", NULL},
    {"repeat_last_n", "repeat-last-n", "2147483647"},
    {"seed", "seed", NULL},
};

json_t *openai_text(const char *text)
{
    struct reply_text valid = {.stops = &(struct option_list){.count = 0}};
    struct error err;
    json_t *string = reply_text_add(&valid, text, strlen(text), true, &err) ? json_string(valid.text.data) : NULL;
    reply_text_free(&valid);
    return string;
}

json_t *openai_error(enum http_status status, const char *code, const char *message)
{
    const char *type = status >= HTTP_FAILED ? "server_error" : "invalid_request_error";
    return json_pack("{s:{s:o, s:s, s:n, s:s?}}", "error", "message", openai_text(message), "type", type, "param",
                     "code", code);
}

void openai_send_error(struct http_request *request, enum http_status status, const char *code, const char *message)
{
    http_send_json(request, status, openai_error(status, code, message));
}

bool openai_read_reply_options(const json_t *body, const struct options *defaults, struct reply_options *reply,
                               struct error *err)
{
    struct options options = *defaults;
    if (fields_get(body, "stop"))
        options.reply.stops.count = 0;
    for (size_t i = 0; i < COUNT_OF(reply_fields); i++) {
        const struct reply_field *field = &reply_fields[i];
        const bool ok = field->minus_one && json_integer_value(fields_get(body, field->name)) == -1
                            ? options_set(&options, OPTIONS_REPLY, field->option, field->minus_one, err)
                            : fields_read_option(body, field->name, field->option, &options, err);
        if (!ok)
            return false;
    }
    *reply = options.reply;
    return fields_read_bool(body, "ignore_eos", &reply->ignore_eos, err);
}

const char *openai_finish_reason(const struct generation_result *result)
{
    return result->finish == FINISH_END_TOKEN || result->finish == FINISH_STOP_STRING ? "stop" : "length";
}

json_t *openai_usage(const struct generation_result *result)
{
    const json_int_t cached = (json_int_t)result->cached, generated = (json_int_t)result->generated;
    const json_int_t prompt = cached + (json_int_t)result->prompt.tokens;
    return json_pack("{s:I, s:I, s:I, s:{s:I}}", "prompt_tokens", prompt, "completion_tokens", generated,
                     "total_tokens", prompt + generated, "prompt_tokens_details", "cached_tokens", cached);
}

json_t *openai_timings(const struct engine_info *info, const struct generation_result *result)
{
    const struct phase *prompt = &result->prompt, *decode = &result->decode;
    // clang-format off
    return json_pack("{s:I, s:I, s:f, s:f, s:I, s:f, s:f, s:I, s:I, s:o*}",
                     "cache_n", (json_int_t)result->cached,
                     "prompt_n", (json_int_t)prompt->tokens,
                     "prompt_ms", 1000 * prompt->seconds,
                     "prompt_per_second", phase_speed(prompt),
                     "predicted_n", (json_int_t)result->generated,
                     "predicted_ms", 1000 * decode->seconds,
                     "predicted_per_second", phase_speed(decode),
                     "draft_n", (json_int_t)result->drafted,
                     "draft_n_accepted", (json_int_t)result->accepted,
                     "expert_hit_rate", info->has_expert_cache ? json_real(phase_hit_rate(decode)) : NULL);
    // clang-format on
}
