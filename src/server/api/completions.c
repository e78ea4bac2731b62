/* OpenAI's text completions: a prompt is continued as it is, with no chat template. */
#include "base/numbers.h"
#include "server/api/fields.h"
#include "server/api/openai.h"

static const struct openai_kind kind = {"cmpl-", "text_completion"};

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
        return fields_read_ids(field, "prompt", prompt, err);
    return error_set(err, ERROR_USAGE, "prompt is required, as a string or an array of token ids");
}

/* The model writes what belongs between the prompt and the suffix. */
static bool read_gap(const json_t *prefix, const json_t *suffix, const struct tokenizer *tokenizer,
                     struct token_list *prompt, struct error *err)
{
    static const char *const spellings[][3] = {
        {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
        {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
    };
    if (!json_is_string(prefix))
        return error_set(err, ERROR_USAGE, "with a suffix, prompt must be a string");
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        int32_t marks[3];
        for (size_t mark = 0; mark < COUNT_OF(marks); mark++)
            marks[mark] = tokenizer_find_special(tokenizer, spellings[i][mark]);
        if (marks[0] >= 0 && marks[1] >= 0 && marks[2] >= 0)
            return tokenizer_encode(tokenizer, "", 0, ENCODE_BOS, prompt, err) &&
                   token_list_append(prompt, marks[0], err) &&
                   tokenizer_encode(tokenizer, json_string_value(prefix), json_string_length(prefix), 0, prompt, err) &&
                   token_list_append(prompt, marks[1], err) &&
                   tokenizer_encode(tokenizer, json_string_value(suffix), json_string_length(suffix), 0, prompt, err) &&
                   token_list_append(prompt, marks[2], err);
    }
    return error_set(err, ERROR_USAGE, "this model has no tokens for filling in the middle; leave suffix out");
}

static bool read_echo(struct answer *answer, const json_t *prompt, struct error *err)
{
    bool echoes = false;
    if (!fields_read_bool(answer->body, "echo", &echoes, err))
        return false;
    if (!echoes)
        return true;
    if (answer->channel.wants_logprobs)
        return error_set(err, ERROR_USAGE, "the field 'echo' is not supported with logprobs; leave one of them out");
    const json_t *text = json_is_array(prompt) ? json_array_get(prompt, 0) : prompt;
    buffer_append(&answer->echo, json_string_value(text), json_string_length(text));
    for (size_t i = 0; !json_is_string(text) && i < answer->raw_prompt.count; i++) {
        const struct gguf_string piece = tokenizer_piece(answer->service->tokenizer, answer->raw_prompt.ids[i]);
        buffer_append(&answer->echo, piece.data, piece.length);
    }
    return !answer->echo.failed || error_no_memory(err, "the prompt");
}

static bool read_request(struct answer *answer, struct error *err)
{
    const json_t *body = answer->body, *logprobs = fields_get(body, "logprobs"), *prompt = fields_get(body, "prompt");
    const struct tokenizer *tokenizer = answer->service->tokenizer;
    json_t *suffix;
    return (!logprobs || json_is_false(logprobs) || openai_want_logprobs(answer, "logprobs", err)) &&
           fields_read(body, "suffix", JSON_STRING, &suffix, err) &&
           (json_string_length(suffix) ? read_gap(prompt, suffix, tokenizer, &answer->raw_prompt, err)
                                       : read_prompt(prompt, tokenizer, &answer->raw_prompt, err)) &&
           read_echo(answer, prompt, err);
}

static json_t *token_text(const struct answer *answer, int32_t id)
{
    const struct gguf_string piece = tokenizer_piece(answer->service->tokenizer, id);
    return fields_any_text(piece.data, piece.length);
}

/* Tokens that end inside a character may look alike, and then the likeliest stands. */
static json_t *alternatives(const struct answer *answer, const struct logprobs *token)
{
    json_t *object = json_object();
    for (int rank = 0; rank <= token->top_count; rank++) {
        const struct logprob *entry = rank < token->top_count ? &token->top[rank] : &token->chosen;
        json_t *text = token_text(answer, entry->id);
        const char *key = json_string_value(text);
        if (key && !json_object_getn(object, key, json_string_length(text)))
            json_object_setn_new(object, key, json_string_length(text), json_real(entry->value));
        json_decref(text);
    }
    return object;
}

static size_t count_characters(struct gguf_string text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++)
        count += (text.data[i] & 0xC0) != 0x80;
    return count;
}

static json_t *logprobs_of(struct answer *answer)
{
    if (!answer->channel.wants_logprobs)
        return json_null();
    size_t count;
    const struct logprobs *tokens = openai_take_logprobs(answer, &count);
    json_t *texts = json_array(), *values = json_array(), *tops = json_array(), *offsets = json_array();
    for (size_t i = 0; i < count; i++) {
        fields_append(&texts, token_text(answer, tokens[i].chosen.id));
        fields_append(&values, json_real(tokens[i].chosen.value));
        fields_append(&tops, alternatives(answer, &tokens[i]));
        fields_append(&offsets, json_integer((json_int_t)answer->characters_sent));
        answer->characters_sent += count_characters(tokenizer_piece(answer->service->tokenizer, tokens[i].chosen.id));
    }
    return json_pack("{s:o, s:o, s:o, s:o}", "tokens", texts, "token_logprobs", values, "top_logprobs", tops,
                     "text_offset", offsets);
}

static json_t *choices(struct answer *answer, json_t *text, const char *finish_reason)
{
    return json_pack("[{s:i, s:o, s:o, s:s?}]", "index", 0, "text", text, "logprobs", logprobs_of(answer),
                     "finish_reason", finish_reason);
}

static json_t *whole(struct answer *answer)
{
    if (answer->part_count)
        buffer_append(&answer->echo, answer->parts[0].text.data, answer->parts[0].text.length);
    answer->failed |= answer->echo.failed;
    json_t *text = answer->echo.length ? fields_any_text(answer->echo.data, answer->echo.length) : json_string("");
    return openai_envelope(answer, kind, choices(answer, text, openai_finish_reason(answer)), true);
}

static void extend(struct answer *answer, const struct part *part, json_t *piece)
{
    (void)part;
    answer_send_data(answer, openai_envelope(answer, kind, choices(answer, piece, NULL), false));
}

static void begin(struct answer *answer)
{
    if (answer->echo.length)
        extend(answer, NULL, fields_any_text(answer->echo.data, answer->echo.length));
}

static void keep_alive(struct answer *answer)
{
    extend(answer, NULL, json_string(""));
}

static void end(struct answer *answer)
{
    openai_end_stream(answer, kind, choices(answer, json_string(""), openai_finish_reason(answer)));
}

void completions_answer(struct service *service, struct http_request *request)
{
    static const struct api api = {
        .place = IN_COMPLETIONS,
        .raw = true,
        .read = read_request,
        .describe_overflow = openai_describe_overflow,
        .whole = whole,
        .begin = begin,
        .extend = extend,
        .keep_alive = keep_alive,
        .end = end,
        .fail = openai_fail_stream,
    };
    answer_request(service, request, &api);
}
