/* include/strata.h on top of the engine. */
#include "strata.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/prompt.h"
#include "engine/generate.h"

#define LIBRARY_OPTIONS (OPTIONS_LOADING | OPTIONS_REPLY)

struct kept_text {
    struct kept_text *next;
    char text[];
};

struct strata_options {
    struct options values;
    struct kept_text *texts; /* what `values` borrows */
};

struct strata {
    struct engine *engine;
    struct token_list tokenized;
    int fed_rows; /* in the last step, if strata_feed made it; otherwise 0 */
};

static _Thread_local struct error last_error;

static enum strata_status status_of(bool ok)
{
    static const enum strata_status statuses[] = {
        [ERROR_NONE] = STRATA_ERROR_USAGE, [ERROR_USAGE] = STRATA_ERROR_USAGE,   [ERROR_BAD_MODEL] = STRATA_ERROR_MODEL,
        [ERROR_IO] = STRATA_ERROR_IO,      [ERROR_MEMORY] = STRATA_ERROR_MEMORY, [ERROR_DEVICE] = STRATA_ERROR_DEVICE,
    };
    return ok ? STRATA_OK : statuses[last_error.code];
}

const char *strata_version(void)
{
    return STRATA_VERSION;
}

const char *strata_error(void)
{
    return last_error.message;
}

/* The caller's options, or the defaults for NULL. */
static bool read_options(const struct strata_options *options, struct options *values)
{
    if (options) {
        *values = options->values;
        return true;
    }
    options_init(values);
    return options_read_environment(values, LIBRARY_OPTIONS, &last_error);
}

enum strata_status strata_options_new(struct strata_options **options)
{
    *options = NULL;
    struct options values;
    if (!read_options(NULL, &values))
        return status_of(false);
    *options = malloc(sizeof **options);
    if (!*options)
        return status_of(error_no_memory(&last_error, "the options"));
    **options = (struct strata_options){.values = values};
    return STRATA_OK;
}

void strata_options_free(struct strata_options *options)
{
    while (options && options->texts) {
        struct kept_text *kept = options->texts;
        options->texts = kept->next;
        free(kept);
    }
    free(options);
}

enum strata_status strata_options_set(struct strata_options *options, const char *name, const char *value)
{
    const size_t size = strlen(value) + 1;
    struct kept_text *kept = malloc(sizeof *kept + size);
    if (!kept)
        return status_of(error_no_memory(&last_error, "an option"));
    memcpy(kept->text, value, size);
    kept->next = options->texts;
    options->texts = kept;
    return status_of(options_set(&options->values, LIBRARY_OPTIONS, name, kept->text, &last_error));
}

enum strata_status strata_open(const char *path, const struct strata_options *options, struct strata **model)
{
    *model = NULL;
    struct options values;
    if (!read_options(options, &values))
        return status_of(false);
    values.model = path;
    struct engine *engine = engine_open(&values, &last_error);
    if (!engine)
        return status_of(false);
    *model = malloc(sizeof **model);
    if (!*model) {
        engine_close(engine);
        return status_of(error_no_memory(&last_error, "the model"));
    }
    **model = (struct strata){.engine = engine};
    return STRATA_OK;
}

void strata_close(struct strata *model)
{
    if (!model)
        return;
    engine_close(model->engine);
    token_list_free(&model->tokenized);
    free(model);
}

size_t strata_vocabulary_size(const struct strata *model)
{
    return (size_t)engine_info(model->engine)->vocabulary;
}

size_t strata_context_size(const struct strata *model)
{
    return (size_t)engine_info(model->engine)->context;
}

static enum strata_status lend_tokenized(const struct strata *model, bool ok, const int32_t **ids, size_t *count)
{
    *ids = model->tokenized.ids;
    *count = ok ? model->tokenized.count : 0;
    return status_of(ok);
}

enum strata_status strata_tokenize(struct strata *model, const char *text, size_t length, unsigned flags,
                                   const int32_t **ids, size_t *count)
{
    const unsigned encoding =
        (flags & STRATA_TOKENIZE_SPECIAL ? ENCODE_SPECIAL : 0) | (flags & STRATA_TOKENIZE_BOS ? ENCODE_BOS : 0);
    const struct tokenizer *tokenizer = engine_tokenizer(model->engine, &last_error);
    model->tokenized.count = 0;
    const bool ok = tokenizer && tokenizer_encode(tokenizer, text, length, encoding, &model->tokenized, &last_error);
    return lend_tokenized(model, ok, ids, count);
}

enum strata_status strata_tokenize_chat(struct strata *model, const char *const *roles, const char *const *contents,
                                        size_t messages, const int32_t **ids, size_t *count)
{
    struct chat_message *conversation = calloc(messages + 1, sizeof *conversation);
    if (!conversation)
        return lend_tokenized(model, error_no_memory(&last_error, "the conversation"), ids, count);
    for (size_t i = 0; i < messages; i++)
        conversation[i] = (struct chat_message){roles[i], contents[i]};
    const struct tokenizer *tokenizer = engine_tokenizer(model->engine, &last_error);
    model->tokenized.count = 0;
    const bool ok = tokenizer && chat_encode(engine_info(model->engine)->gguf, tokenizer, conversation, messages,
                                             &model->tokenized, &last_error);
    free(conversation);
    return lend_tokenized(model, ok, ids, count);
}

enum strata_status strata_piece(const struct strata *model, int32_t id, const char **bytes, size_t *length)
{
    const struct tokenizer *tokenizer = engine_tokenizer(model->engine, &last_error);
    const struct token_list one = {.ids = &id, .count = 1};
    if (!tokenizer || !token_list_check(&one, strata_vocabulary_size(model), &last_error))
        return status_of(false);
    const struct gguf_string piece = tokenizer_piece(tokenizer, id);
    *bytes = piece.data;
    *length = piece.length;
    return STRATA_OK;
}

/* For reading only. */
static struct token_list borrow_tokens(const int32_t *ids, size_t count)
{
    return (struct token_list){.ids = (int32_t *)ids, .count = count};
}

enum strata_status strata_feed(struct strata *model, const int32_t *ids, size_t count)
{
    const struct engine_info *info = engine_info(model->engine);
    const struct token_list tokens = borrow_tokens(ids, count);
    const size_t held = engine_tokens(model->engine)->count;
    if (count > (size_t)info->context - held)
        return status_of(error_set(&last_error, ERROR_USAGE,
                                   "%zu tokens after %zu exceed the context of %d; reset the model or raise ctx", count,
                                   held, info->context));
    if (!generate_check_prompt(info, &tokens, &last_error))
        return status_of(false);
    model->fed_rows = 0;
    int rows = 0;
    for (size_t done = 0; done < count; done += (size_t)rows) {
        rows = (int)MIN(count - done, (size_t)info->chunk);
        if (!engine_step(model->engine, ids + done, rows, count - done - rows, &last_error))
            return status_of(false);
    }
    model->fed_rows = rows;
    return STRATA_OK;
}

enum strata_status strata_logits(struct strata *model, const float **logits)
{
    *logits = NULL;
    if (!model->fed_rows)
        return status_of(error_set(&last_error, ERROR_USAGE, "there are no logits; call strata_feed first"));
    *logits = engine_logits(model->engine, model->fed_rows - 1, &last_error);
    return status_of(*logits != NULL);
}

void strata_reset(struct strata *model)
{
    model->fed_rows = 0;
    engine_truncate(model->engine, 0);
}

struct listener {
    strata_token_fn *on_token;
    void *context;
};

static bool forward_token(void *context, int32_t id, const char *text, size_t length)
{
    const struct listener *listener = context;
    return listener->on_token(listener->context, id, text, length) == 0;
}

enum strata_status strata_generate(struct strata *model, const int32_t *prompt, size_t count,
                                   const struct strata_options *options, strata_token_fn *on_token, void *context,
                                   enum strata_finish *finish)
{
    static const enum strata_finish finishes[] = {
        [FINISH_END_TOKEN] = STRATA_FINISH_END_TOKEN,   [FINISH_STOP_STRING] = STRATA_FINISH_STOP_STRING,
        [FINISH_MAX_TOKENS] = STRATA_FINISH_MAX_TOKENS, [FINISH_CONTEXT_FULL] = STRATA_FINISH_CONTEXT_FULL,
        [FINISH_CANCELLED] = STRATA_FINISH_CANCELLED,
    };
    struct options values;
    if (!read_options(options, &values))
        return status_of(false);
    const struct generation request = {
        .prompt = borrow_tokens(prompt, count),
        .reply = values.reply,
        .reuse_prefix = true,
        .on_token = forward_token,
        .context = &(struct listener){on_token, context},
    };
    struct generation_result result;
    model->fed_rows = 0;
    if (!generate_reply(model->engine, &request, &result, &last_error))
        return status_of(false);
    if (finish)
        *finish = finishes[result.finish];
    return STRATA_OK;
}
