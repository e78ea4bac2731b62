/* The options, the model and its sequence of include/strata.h. */
#include "library/api.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/printable.h"
#include "chat/prompt.h"
#include "options/options.h"
#include "remote/coordinator.h"

#define LIBRARY_OPTIONS (OPTIONS_LOADING | OPTIONS_REPLY)

struct kept_text {
    struct kept_text *next;
    char text[];
};

struct strata_options {
    struct options values;
    struct kept_text *texts; /* what `values` borrows */
};

_Thread_local struct error api_error;

enum strata_status api_status(bool ok)
{
    static const enum strata_status statuses[] = {
        [ERROR_NONE] = STRATA_ERROR_USAGE, [ERROR_USAGE] = STRATA_ERROR_USAGE,   [ERROR_BAD_MODEL] = STRATA_ERROR_MODEL,
        [ERROR_IO] = STRATA_ERROR_IO,      [ERROR_MEMORY] = STRATA_ERROR_MEMORY, [ERROR_DEVICE] = STRATA_ERROR_DEVICE,
        [ERROR_AWAY] = STRATA_ERROR_IO,
    };
    return ok ? STRATA_OK : statuses[api_error.code];
}

const char *strata_version(void)
{
    return STRATA_VERSION;
}

const char *strata_error(void)
{
    static _Thread_local struct printable message;
    message = printable(api_error.message);
    return message.text;
}

bool api_read_options(const struct strata_options *options, struct options *values)
{
    if (options) {
        *values = options->values;
        return true;
    }
    options_init(values);
    return options_read_environment(values, LIBRARY_OPTIONS, &api_error);
}

enum strata_status strata_options_new(struct strata_options **options)
{
    *options = NULL;
    struct options values;
    if (!api_read_options(NULL, &values))
        return api_status(false);
    *options = malloc(sizeof **options);
    if (!*options)
        return api_status(error_no_memory(&api_error, "the options"));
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
        return api_status(error_no_memory(&api_error, "an option"));
    memcpy(kept->text, value, size);
    kept->next = options->texts;
    options->texts = kept;
    return api_status(options_set(&options->values, LIBRARY_OPTIONS, name, kept->text, &api_error));
}

enum strata_status strata_open(const char *path, const struct strata_options *options, struct strata **model)
{
    *model = NULL;
    struct options values;
    if (!api_read_options(options, &values))
        return api_status(false);
    values.engine.model = path;
    struct strata *opened = calloc(1, sizeof *opened);
    if (!opened)
        return api_status(error_no_memory(&api_error, "the model"));
    static atomic_uint_least64_t models;
    opened->number = ++models;
    picture_processor_open(&opened->processor, values.image_min_tokens, values.image_tokens);
    opened->engine = engine_open(&values.engine, &remote_connector, &api_error);
    opened->scheduler = opened->engine ? scheduler_open(opened->engine, &values.engine, &api_error) : NULL;
    if (!opened->scheduler) {
        strata_close(opened);
        return api_status(false);
    }
    opened->processor.tower = engine_tower(opened->engine, &opened->processor.blindness);
    *model = opened;
    return STRATA_OK;
}

void strata_close(struct strata *model)
{
    if (!model)
        return;
    scheduler_close(model->scheduler);
    engine_close(model->engine);
    picture_processor_close(&model->processor);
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
    return api_status(ok);
}

enum strata_status strata_tokenize(struct strata *model, const char *text, size_t length, unsigned flags,
                                   const int32_t **ids, size_t *count)
{
    const unsigned encoding =
        (flags & STRATA_TOKENIZE_SPECIAL ? ENCODE_SPECIAL : 0) | (flags & STRATA_TOKENIZE_BOS ? ENCODE_BOS : 0);
    const struct tokenizer *tokenizer = engine_tokenizer(model->engine, &api_error);
    model->tokenized.count = 0;
    const bool ok = tokenizer && tokenizer_encode(tokenizer, text, length, encoding, &model->tokenized, &api_error);
    return lend_tokenized(model, ok, ids, count);
}

static bool add_message(struct conversation *conversation, const char *role, const char *text, size_t pictures)
{
    if (!conversation_check_role(role, &api_error))
        return false;
    if (pictures && strcmp(role, "user") != 0)
        return error_set(&api_error, ERROR_USAGE, "a message of the role '%s' has pictures; only the user's may", role);
    conversation_add(conversation, role, text, strlen(text));
    for (size_t i = 0; i < pictures; i++)
        conversation_show_picture(conversation, 0, i);
    return true;
}

/* `picture_counts` is NULL for none. */
static enum strata_status tokenize_chat(struct strata *model, const char *const *roles, const char *const *contents,
                                        const size_t *picture_counts, size_t messages, const int32_t **ids,
                                        size_t *count)
{
    struct conversation conversation = {0};
    bool added = true;
    for (size_t i = 0; added && i < messages; i++)
        added = add_message(&conversation, roles[i], contents[i], picture_counts ? picture_counts[i] : 0);
    const struct tokenizer *tokenizer = added ? engine_tokenizer(model->engine, &api_error) : NULL;
    struct chat_template template;
    model->tokenized.count = 0;
    const bool ok = tokenizer &&
                    chat_template_open(&template, engine_info(model->engine)->gguf, tokenizer, &api_error) &&
                    prompt_encode(&template, &conversation, &model->tokenized, &api_error);
    conversation_free(&conversation);
    return lend_tokenized(model, ok, ids, count);
}

enum strata_status strata_tokenize_chat(struct strata *model, const char *const *roles, const char *const *contents,
                                        size_t messages, const int32_t **ids, size_t *count)
{
    return tokenize_chat(model, roles, contents, NULL, messages, ids, count);
}

enum strata_status strata_tokenize_chat_with_pictures(struct strata *model, const char *const *roles,
                                                      const char *const *contents, const size_t *picture_counts,
                                                      size_t messages, const int32_t **ids, size_t *count)
{
    return tokenize_chat(model, roles, contents, picture_counts, messages, ids, count);
}

enum strata_status strata_piece(const struct strata *model, int32_t id, const char **bytes, size_t *length)
{
    const struct tokenizer *tokenizer = engine_tokenizer(model->engine, &api_error);
    const struct token_list one = {.ids = &id, .count = 1};
    if (!tokenizer || !token_list_check(&one, strata_vocabulary_size(model), &api_error))
        return api_status(false);
    const struct gguf_string piece = tokenizer_piece(tokenizer, id);
    *bytes = piece.data;
    *length = piece.length;
    return STRATA_OK;
}

static bool check_room(const struct strata *model, size_t held, size_t count)
{
    const int context = engine_info(model->engine)->context;
    return count <= (size_t)context - held ||
           error_set(&api_error, ERROR_USAGE,
                     "%zu tokens after %zu exceed the context of %d; reset the model or raise ctx", count, held,
                     context);
}

static bool feed(struct strata *model, size_t held, struct api_prompt *prompt)
{
    const size_t count = prompt->tokens.count;
    if (!check_room(model, held, count) ||
        !request_check_pictured_prompt(engine_info(model->engine), &prompt->tokens, prompt->pictures, &api_error))
        return false;
    for (size_t i = 0; i < prompt->pictures.count; i++)
        prompt->pictures.items[i].position += held;
    model->fed_rows = 0;
    scheduler_release_idle(model->scheduler, model->sequence);
    const enum step_kind kind = count <= MAX_LONE_ROWS ? STEP_DECODE : STEP_PREFILL;
    int rows = 0;
    for (size_t done = 0; done < count; done += (size_t)rows) {
        rows = (int)(engine_passage_end(model->engine, model->sequence, held + count) - held - done);
        struct batch batch = batch_of(model->sequence, prompt->tokens.ids + done, (size_t)rows, count - done - rows);
        batch.pictures = prompt->pictures;
        if (!(kind == STEP_DECODE ? engine_decode(model->engine, &batch, &api_error)
                                  : engine_prefill(model->engine, &batch, UNTIL_FINISHED, &api_error)))
            return false;
    }
    model->fed_rows = rows;
    return true;
}

enum strata_status strata_feed_with_pictures(struct strata *model, const int32_t *ids, size_t count,
                                             struct strata_picture *const *pictures, size_t picture_count)
{
    if (scheduler_busy(model->scheduler))
        return api_status(error_set(&api_error, ERROR_USAGE,
                                    "tokens cannot be fed while replies are unfinished; step or cancel them first"));
    if (model->sequence == NO_SEQUENCE)
        engine_truncate(model->engine, model->sequence = 0, 0);
    const size_t held = engine_tokens(model->engine, model->sequence)->count;
    struct api_prompt prompt = {0};
    const bool ok = check_room(model, held, count) &&
                    api_prompt_make(&prompt, model, ids, count, pictures, picture_count) && feed(model, held, &prompt);
    api_prompt_free(&prompt);
    return api_status(ok);
}

enum strata_status strata_feed(struct strata *model, const int32_t *ids, size_t count)
{
    return strata_feed_with_pictures(model, ids, count, NULL, 0);
}

enum strata_status strata_logits(struct strata *model, const float **logits)
{
    *logits = NULL;
    if (!model->fed_rows)
        return api_status(error_set(&api_error, ERROR_USAGE, "there are no logits; call strata_feed first"));
    *logits = engine_logits(model->engine, model->fed_rows - 1, &api_error);
    return api_status(*logits != NULL);
}

void strata_reset(struct strata *model)
{
    model->fed_rows = 0;
    if (model->sequence != NO_SEQUENCE)
        engine_truncate(model->engine, model->sequence, 0);
}
