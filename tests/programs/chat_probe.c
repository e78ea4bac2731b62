/* Lets test_jinja.py, test_chat.py and test_reply_parser.py reach src/chat.
 *     chat_probe render TEMPLATE_FILE JSON_FILE    prints the rendered text as a JSON string
 *     chat_probe encode MODEL [ROLE CONTENT]...    prints the conversation's ids
 *     chat_probe parse MODEL                       reads {tools, required, schema, stops, cuts, replies}, and prints
 *                                                  their events
 */
#include <stdio.h>
#include <string.h>

#include "base/text_file.h"
#include "chat/jinja/jinja.h"
#include "chat/prompt.h"
#include "chat/reply_parser.h"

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

static void record_event(void *events, enum reply_event event, const char *text, size_t length)
{
    static const char *const names[] = {"reasoning", "text", "call", "arguments"};
    json_array_append_new(events, json_pack("[s, o?]", names[event], json_stringn(text, length)));
}

static json_t *parse_reply(const struct chat_template *template, const json_t *request, size_t index)
{
    const json_t *ids = json_array_get(json_object_get(request, "replies"), index);
    struct conversation conversation = {0};
    json_t *tools = json_object_get(request, "tools"), *events = json_array();
    for (void *tool = json_object_iter(tools); tool; tool = json_object_iter_next(tools, tool))
        conversation_add_tool(&conversation, json_object_iter_key(tool), NULL, json_object_iter_value(tool), true);
    conversation.tool_choice = json_is_true(json_object_get(request, "required")) ? TOOLS_REQUIRED : TOOLS_AUTO;
    conversation.schema = json_is_true(json_object_get(request, "schema")) ? json_object() : NULL;
    struct reply_parser parser = {template, &conversation, .on_event = record_event, .context = events};
    for (const json_t *stop; (stop = json_array_get(json_object_get(request, "stops"), (size_t)parser.stops.count));)
        parser.stops.items[parser.stops.count++] = json_string_value(stop);
    for (size_t i = 0; i < json_array_size(ids) && !parser.over; i++)
        reply_parser_add(&parser, (int32_t)json_integer_value(json_array_get(ids, i)));
    reply_parser_end(&parser, json_is_true(json_array_get(json_object_get(request, "cuts"), index)));
    reply_parser_free(&parser);
    conversation_free(&conversation);
    return events;
}

static bool parse(const char *model, struct error *err)
{
    struct gguf *gguf = gguf_open(model, err);
    struct tokenizer *tokenizer = gguf ? tokenizer_open(gguf, err) : NULL;
    struct chat_template template;
    const bool ok = tokenizer && chat_template_open(&template, gguf, tokenizer, err);
    json_t *request = json_loadf(stdin, 0, NULL), *replies = json_object_get(request, "replies"),
           *results = json_array();
    for (size_t i = 0; ok && i < json_array_size(replies); i++)
        json_array_append_new(results, parse_reply(&template, request, i));
    json_dumpf(results, stdout, 0);
    json_decref(results);
    json_decref(request);
    tokenizer_close(tokenizer);
    gguf_close(gguf);
    return ok;
}

int main(int argc, char **argv)
{
    struct error err = {ERROR_USAGE,
                        "usage: chat_probe (render TEMPLATE JSON | encode MODEL [ROLE CONTENT]... | parse MODEL)"};
    bool ok = false;
    if (argc == 4 && strcmp(argv[1], "render") == 0)
        ok = render(argv[2], argv[3], &err);
    else if (argc >= 3 && strcmp(argv[1], "encode") == 0)
        ok = encode(argv[2], argv + 3, (size_t)(argc - 3) / 2, &err);
    else if (argc == 3 && strcmp(argv[1], "parse") == 0)
        ok = parse(argv[2], &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
