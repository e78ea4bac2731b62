#include "chat/prompt.h"

#include <string.h>

#include "base/numbers.h"
#include "chat/jinja/jinja.h"

/* Some templates spell a control token from the role, as in '<|' + role + '|>', so these count as markup. */
static const char *const known_roles[] = {"system", "developer", "user", "assistant", "tool"};

static bool find_template(const struct gguf *gguf, struct gguf_string *source)
{
    return gguf_text(gguf_find(gguf, "tokenizer.chat_template"), 0, source) && source->length > 0;
}

bool chat_has_template(const struct gguf *gguf)
{
    return find_template(gguf, &(struct gguf_string){0});
}

/* Jansson's constructors return NULL for want of memory, and its setters fail on a NULL. Strings are not checked for
 * valid UTF-8, since the tokenizer takes any bytes. */
static bool set_markup(json_t *object, const char *key, struct gguf_string text, json_t *markup)
{
    json_t *string = json_stringn_nocheck(text.data, text.length);
    return json_object_set_new(object, key, string) == 0 && json_array_append(markup, string) == 0;
}

/* `markup` begins with the known roles. */
static json_t *role_string(const char *role, const json_t *markup)
{
    for (size_t i = 0; i < COUNT_OF(known_roles); i++)
        if (strcmp(role, known_roles[i]) == 0)
            return json_incref(json_array_get(markup, i));
    return json_string_nocheck(role);
}

static bool fill_variables(json_t *variables, json_t *markup, const struct tokenizer *tokenizer,
                           const struct chat_message *messages, size_t count)
{
    for (size_t i = 0; i < COUNT_OF(known_roles); i++)
        if (json_array_append_new(markup, json_string(known_roles[i])) != 0)
            return false;
    for (size_t i = 0; i < count; i++) {
        json_t *message = json_pack("{s:o, s:o}", "role", role_string(messages[i].role, markup), "content",
                                    json_string_nocheck(messages[i].content));
        if (json_array_append_new(json_object_get(variables, "messages"), message) != 0)
            return false;
    }
    return set_markup(variables, "bos_token", tokenizer_piece(tokenizer, tokenizer_bos(tokenizer)), markup) &&
           set_markup(variables, "eos_token", tokenizer_piece(tokenizer, tokenizer_eos(tokenizer)), markup);
}

static bool render(struct gguf_string source, const struct tokenizer *tokenizer, const struct chat_message *messages,
                   size_t count, struct jinja_output *output, struct error *err)
{
    json_t *markup = json_array();
    json_t *variables =
        json_pack("{s:[], s:n, s:n, s:b}", "messages", "tools", "documents", "add_generation_prompt", true);
    const struct jinja_input input = {source.data, source.length, variables, markup};
    const bool ok = fill_variables(variables, markup, tokenizer, messages, count)
                        ? jinja_render(&input, output, err)
                        : error_no_memory(err, "the conversation");
    json_decref(variables);
    json_decref(markup);
    return ok;
}

bool chat_encode(const struct gguf *gguf, const struct tokenizer *tokenizer, const struct chat_message *messages,
                 size_t count, struct token_list *tokens, struct error *err)
{
    struct gguf_string source;
    if (!find_template(gguf, &source))
        return error_set(err, ERROR_BAD_MODEL, "%s has no chat template; give it plain text, or use an instruct model",
                         gguf_path(gguf));
    struct jinja_output prompt;
    if (!render(source, tokenizer, messages, count, &prompt, err)) {
        error_prefix(err, "the model's chat template");
        return false;
    }
    const bool ok = tokenizer_encode_quoted(tokenizer, prompt.text, prompt.quoted, prompt.length,
                                            ENCODE_SPECIAL | ENCODE_BOS, tokens, err);
    jinja_output_free(&prompt);
    return ok;
}
