/* Lets test_jinja.py and test_chat.py reach src/chat.
 *     chat_probe render TEMPLATE_FILE JSON_FILE    prints the rendered text as a JSON string
 *     chat_probe encode MODEL [ROLE CONTENT]...    prints the conversation's ids */
#include <stdio.h>
#include <string.h>

#include "chat/jinja/jinja.h"
#include "chat/prompt.h"

static bool render(const char *template_path, const char *json_path, struct error *err)
{
    json_error_t problem;
    json_t *variables = json_load_file(json_path, JSON_ALLOW_NUL, &problem);
    if (!variables)
        return error_set(err, ERROR_USAGE, "%s: %s", json_path, problem.text);
    struct buffer source = {0};
    struct jinja_output output = {0};
    const bool ok = file_read_all(template_path, &source, err) &&
                    jinja_render(&(struct jinja_input){source.data, source.length, variables, NULL}, &output, err);
    json_t *text = json_stringn(output.text, output.length);
    json_dumpf(text, stdout, JSON_ENCODE_ANY);
    json_decref(text);
    jinja_output_free(&output);
    buffer_free(&source);
    json_decref(variables);
    return ok;
}

static bool encode(const char *model, char **words, size_t count, struct error *err)
{
    struct conversation conversation = {0};
    for (size_t i = 0; i < count; i++)
        conversation_add(&conversation, words[2 * i], words[2 * i + 1], strlen(words[2 * i + 1]));
    struct gguf *gguf = gguf_open(model, err);
    struct tokenizer *tokenizer = gguf ? tokenizer_open(gguf, err) : NULL;
    struct token_list tokens = {0};
    struct chat_template template;
    const bool ok = tokenizer && chat_template_open(&template, gguf, tokenizer, err) &&
                    prompt_encode(&template, &conversation, &tokens, err);
    for (size_t i = 0; i < tokens.count; i++)
        printf("%d ", tokens.ids[i]);
    token_list_free(&tokens);
    tokenizer_close(tokenizer);
    gguf_close(gguf);
    conversation_free(&conversation);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {ERROR_USAGE, "usage: chat_probe (render TEMPLATE JSON | encode MODEL [ROLE CONTENT]...)"};
    bool ok = false;
    if (argc == 4 && strcmp(argv[1], "render") == 0)
        ok = render(argv[2], argv[3], &err);
    else if (argc >= 3 && strcmp(argv[1], "encode") == 0)
        ok = encode(argv[2], argv + 3, (size_t)(argc - 3) / 2, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
