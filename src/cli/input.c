#include "cli/input.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "engine/generate.h"

#define WHITE_SPACE " \t\n\r\v\f"

bool input_check_one(const struct options *options, struct error *err)
{
    return !!options->prompt + !!options->text_file + !!options->tokens_file == 1 ||
           error_set(err, ERROR_USAGE, "give exactly one of -p TEXT, --file FILE and --tokens FILE");
}

bool input_read_text(const struct options *options, size_t limit, struct buffer *text, struct error *err)
{
    if (options->text_file)
        return file_read_text_within(options->text_file, limit, text, err);
    buffer_append_text(text, options->prompt);
    return !text->failed || error_no_memory(err, "the prompt");
}

bool input_read_prompt(const struct options *options, struct buffer *text, struct error *err)
{
    if (!input_read_text(options, MOST_PROMPT_BYTES, text, err))
        return false;
    if (!options->text_file)
        return true;
    if (strlen(text->data) != text->length)
        return error_set(err, ERROR_USAGE, "%s holds NUL bytes; save it as UTF-8 text", options->text_file);
    size_t kept = 0;
    for (size_t i = 0; i <= text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    text->length = kept - 1;
    return true;
}

static bool parse_tokens(const char *path, const struct buffer *text, struct token_list *tokens, struct error *err)
{
    if (strlen(text->data) != text->length)
        return error_set(err, ERROR_USAGE, "%s holds NUL bytes; write the token ids as plain text", path);
    for (const char *word = text->data + strspn(text->data, WHITE_SPACE); *word; word += strspn(word, WHITE_SPACE)) {
        const size_t length = strcspn(word, WHITE_SPACE);
        const long long id = strtoll(word, NULL, 10);
        if (strspn(word, "0123456789") != length || id > INT32_MAX)
            return error_set(err, ERROR_USAGE,
                             "%s: item %zu, '%.*s', is not a token id; write whole numbers separated by white space",
                             path, tokens->count + 1, (int)MIN(length, 40), word);
        if (!token_list_append(tokens, (int32_t)id, err))
            return false;
        word += length;
    }
    return true;
}

bool input_read_tokens(const char *path, struct token_list *tokens, struct error *err)
{
    struct buffer text = {0};
    const size_t limit = tokens->limit ? MOST_PROMPT_BYTES : SIZE_MAX;
    const bool ok = file_read_text_within(path, limit, &text, err) && parse_tokens(path, &text, tokens, err);
    buffer_free(&text);
    return ok;
}

bool input_check_length(struct options *options, const struct token_list *prompt, struct error *err)
{
    options->prompt_tokens = prompt->count;
    return generate_check_length(prompt->count, options->context == OPTION_AUTO ? INT_MAX : options->context, err);
}
