#include <stdio.h>

#include "base/text_file.h"
#include "cli/command.h"
#include "cli/input.h"
#include "cli/output.h"

static bool check(const struct options *options, struct error *err)
{
    return !!options->prompt + !!options->text_file + !!options->tokens_file == 1 ||
           error_set(err, ERROR_USAGE, "give exactly one of -p TEXT, --file FILE and --tokens FILE");
}

/* A tokenizer takes any bytes, so a file need not be text. */
static bool read_bytes(const struct options *options, struct buffer *text, struct error *err)
{
    if (options->prompt) {
        buffer_append_text(text, options->prompt);
        return !text->failed || error_no_memory(err, "the text");
    }
    const bool read = file_read_all(options->text_file, text, err);
    buffer_drop_byte_order_mark(text);
    return read;
}

static bool encode(const struct options *options, const struct tokenizer *tokenizer, struct error *err)
{
    struct buffer text = {0};
    struct token_list tokens = {0};
    const unsigned flags = (options->no_special ? 0 : ENCODE_SPECIAL) | (options->no_bos ? 0 : ENCODE_BOS);
    const bool ok =
        read_bytes(options, &text, err) && tokenizer_encode(tokenizer, text.data, text.length, flags, &tokens, err);
    if (ok) {
        for (size_t i = 0; i < tokens.count; i++)
            printf("%s%d", i ? " " : "", tokens.ids[i]);
        putchar('\n');
    }
    token_list_free(&tokens);
    buffer_free(&text);
    return ok;
}

static bool decode(const char *path, const struct gguf *gguf, const struct tokenizer *tokenizer, struct error *err)
{
    struct token_list tokens = {0};
    const size_t vocabulary = gguf_find(gguf, "tokenizer.ggml.tokens")->count;
    struct buffer text = {0};
    bool ok = input_read_tokens(path, &tokens, err) && token_list_check(&tokens, vocabulary, err);
    for (size_t i = 0; ok && i < tokens.count; i++) {
        const struct gguf_string piece = tokenizer_piece(tokenizer, tokens.ids[i]);
        buffer_append(&text, piece.data, piece.length);
    }
    ok = ok && (!text.failed || error_no_memory(err, "the text"));
    if (ok)
        output_text(stdout, text.data, text.length);
    buffer_free(&text);
    token_list_free(&tokens);
    return ok;
}

static bool tokenize(struct options *options, struct error *err)
{
    struct gguf *gguf = gguf_open(options->engine.model, err);
    if (!gguf)
        return false;
    struct tokenizer *tokenizer = tokenizer_open(gguf, err);
    const bool ok = tokenizer && (options->tokens_file ? decode(options->tokens_file, gguf, tokenizer, err)
                                                       : encode(options, tokenizer, err));
    tokenizer_close(tokenizer);
    gguf_close(gguf);
    return ok;
}

const struct command command_tokenize = {
    .name = "tokenize",
    .synopsis = "-m MODEL (-p TEXT | --file FILE | --tokens FILE) [OPTION...]",
    .summary = "Turn text into token ids, or ids into text.",
    .groups = OPTIONS_TOKENIZE,
    .check = check,
    .run = tokenize,
};
