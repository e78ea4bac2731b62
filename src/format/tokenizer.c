#include "format/tokenizer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "format/bpe.h"
#include "format/pretokenizer.h"
#include "format/vocabulary.h"

/* Files name one EOS, but a model may end its turn with any of these. */
static const char *const turn_endings[] = {
    "<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "</s>",
};

struct tokenizer {
    struct vocabulary vocabulary;
    struct bpe bpe;
    struct pretokenizer *pretokenizer;
    int32_t bos, eos, end_of_turn, end_of_message; /* or -1 */
    const struct gguf_value *other_ends;           /* Ollama's list, or NULL */
    bool adds_bos;
};

/* One call of tokenizer_encode. */
struct encoder {
    const struct tokenizer *tokenizer;
    struct bpe_scratch scratch;
    struct token_list *tokens;
};

static struct pretokenizer *open_pretokenizer(const struct gguf *gguf, struct error *err)
{
    struct gguf_string model, name;
    if (!gguf_text(gguf_find(gguf, "tokenizer.ggml.model"), 0, &model))
        error_record(err, ERROR_BAD_MODEL, "the file has no tokenizer (tokenizer.ggml.model); convert the model again");
    else if (!gguf_string_equals(model, "gpt2"))
        error_record(
            err, ERROR_BAD_MODEL, "the tokenizer '%.*s'%s is not supported; use a model with byte-level BPE ('gpt2')",
            (int)MIN(model.length, 64), model.data, gguf_string_equals(model, "llama") ? " (SentencePiece)" : "");
    else if (!gguf_text(gguf_find(gguf, "tokenizer.ggml.pre"), 0, &name))
        error_record(err, ERROR_BAD_MODEL,
                     "the file names no pre-tokenizer (tokenizer.ggml.pre); convert the model again");
    else
        return pretokenizer_open(name, err);
    return NULL;
}

static int32_t read_id(const struct gguf *gguf, const char *key, int32_t count)
{
    int64_t id;
    if (!gguf_integer(gguf_find(gguf, key), 0, &id))
        return -1;
    if (id >= 0 && id < count)
        return (int32_t)id;
    log_warning("ignoring %s: %" PRId64 " is outside the vocabulary of %d tokens", key, id, count);
    return -1;
}

static bool load(struct tokenizer *tokenizer, const struct gguf *gguf, struct error *err)
{
    tokenizer->pretokenizer = open_pretokenizer(gguf, err);
    if (!tokenizer->pretokenizer || !vocabulary_load(&tokenizer->vocabulary, gguf, err) ||
        !bpe_load(&tokenizer->bpe, &tokenizer->vocabulary, gguf, err))
        return false;
    const int32_t count = tokenizer->vocabulary.count;
    tokenizer->bos = read_id(gguf, "tokenizer.ggml.bos_token_id", count);
    tokenizer->eos = read_id(gguf, "tokenizer.ggml.eos_token_id", count);
    tokenizer->end_of_turn = read_id(gguf, "tokenizer.ggml.eot_token_id", count);
    tokenizer->end_of_message = read_id(gguf, "tokenizer.ggml.eom_token_id", count);
    tokenizer->other_ends = gguf_find(gguf, "tokenizer.ggml.eos_token_ids");
    int64_t adds_bos;
    if (!gguf_integer(gguf_find(gguf, "tokenizer.ggml.add_bos_token"), 0, &adds_bos))
        adds_bos = pretokenizer_rules(tokenizer->pretokenizer)->adds_bos;
    tokenizer->adds_bos = adds_bos && tokenizer->bos >= 0;
    return true;
}

struct tokenizer *tokenizer_open(const struct gguf *gguf, struct error *err)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer ? load(tokenizer, gguf, err) : error_no_memory(err, "the tokenizer"))
        return tokenizer;
    error_prefix(err, gguf_path(gguf));
    tokenizer_close(tokenizer);
    return NULL;
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    pretokenizer_close(tokenizer->pretokenizer);
    bpe_free(&tokenizer->bpe);
    vocabulary_free(&tokenizer->vocabulary);
    free(tokenizer);
}

static bool encode_word(void *context, const char *word, size_t length, struct error *err)
{
    struct encoder *encoder = context;
    const struct tokenizer *tokenizer = encoder->tokenizer;
    if (pretokenizer_rules(tokenizer->pretokenizer)->whole_words) {
        const int32_t id = vocabulary_find(&tokenizer->vocabulary, word, length);
        if (id >= 0)
            return token_list_append(encoder->tokens, id, err);
    }
    return bpe_encode(&tokenizer->bpe, word, length, &encoder->scratch, encoder->tokens, err);
}

static bool encode_text(struct encoder *encoder, const char *text, const bool *quoted, size_t length,
                        bool allow_control, struct error *err)
{
    const struct tokenizer *tokenizer = encoder->tokenizer;
    for (size_t start = 0; start < length;) {
        const struct token *special = NULL;
        size_t end = start;
        while (end < length &&
               !(special = vocabulary_match_special(&tokenizer->vocabulary, text + end, quoted ? quoted + end : NULL,
                                                    length - end, allow_control)))
            end++;
        if (!pretokenizer_split(tokenizer->pretokenizer, text + start, end - start, encode_word, encoder, err))
            return false;
        if (!special)
            break;
        if (!token_list_append(encoder->tokens, special->id, err))
            return false;
        start = end + special->text.length;
    }
    return true;
}

/* Scanning, composing and merging each finish a stretch of text before its first id is known, and a stretch may be
 * megabytes. So a text that looks too long for the list is first tried in pieces, whose ids are about as many. */
static bool may_fit(struct encoder *encoder, const char *text, const bool *quoted, size_t length, bool allow_control,
                    struct error *err)
{
    enum { GENEROUS_TOKEN_BYTES = 8, PIECE_BYTES = 1 << 16 };
    struct token_list *tokens = encoder->tokens;
    const size_t count = tokens->count;
    if (!tokens->limit || length / GENEROUS_TOKEN_BYTES <= tokens->limit)
        return true;
    for (size_t at = 0; at < length; at += PIECE_BYTES)
        if (!encode_text(encoder, text + at, quoted ? quoted + at : NULL, MIN(length - at, PIECE_BYTES), allow_control,
                         err))
            return false;
    tokens->count = count;
    return true;
}

bool tokenizer_encode_quoted(const struct tokenizer *tokenizer, const char *text, const bool *quoted, size_t length,
                             unsigned flags, struct token_list *tokens, struct error *err)
{
    const bool allow_control = flags & ENCODE_SPECIAL;
    if ((flags & ENCODE_BOS) && tokenizer->adds_bos) {
        const struct token *first =
            vocabulary_match_special(&tokenizer->vocabulary, text, quoted, length, allow_control);
        if ((!first || first->id != tokenizer->bos) && !token_list_append(tokens, tokenizer->bos, err))
            return false;
    }
    struct encoder encoder = {.tokenizer = tokenizer, .tokens = tokens};
    const bool ok = may_fit(&encoder, text, quoted, length, allow_control, err) &&
                    encode_text(&encoder, text, quoted, length, allow_control, err);
    bpe_scratch_free(&encoder.scratch);
    return ok;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, const char *text, size_t length, unsigned flags,
                      struct token_list *tokens, struct error *err)
{
    return tokenizer_encode_quoted(tokenizer, text, NULL, length, flags, tokens, err);
}

static bool in_vocabulary(const struct tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->vocabulary.count;
}

struct gguf_string tokenizer_piece(const struct tokenizer *tokenizer, int32_t id)
{
    return in_vocabulary(tokenizer, id) ? tokenizer->vocabulary.tokens[id].text : (struct gguf_string){"", 0};
}

int32_t tokenizer_find_special(const struct tokenizer *tokenizer, const char *text)
{
    const struct token *token = vocabulary_match_special(&tokenizer->vocabulary, text, NULL, strlen(text), true);
    return token && token->text.length == strlen(text) ? token->id : -1;
}

bool tokenizer_is_control(const struct tokenizer *tokenizer, int32_t id)
{
    return in_vocabulary(tokenizer, id) && tokenizer->vocabulary.tokens[id].type == TOKEN_CONTROL;
}

bool tokenizer_ends_reply(const struct tokenizer *tokenizer, int32_t id)
{
    if (id >= 0 && (id == tokenizer->eos || id == tokenizer->end_of_turn || id == tokenizer->end_of_message))
        return true;
    int64_t listed;
    for (size_t i = 0; id >= 0 && gguf_integer(tokenizer->other_ends, i, &listed); i++)
        if (listed == id)
            return true;
    if (!tokenizer_is_control(tokenizer, id))
        return false;
    for (size_t i = 0; i < COUNT_OF(turn_endings); i++)
        if (gguf_string_equals(tokenizer_piece(tokenizer, id), turn_endings[i]))
            return true;
    return false;
}

int32_t tokenizer_bos(const struct tokenizer *tokenizer)
{
    return tokenizer->bos;
}

int32_t tokenizer_eos(const struct tokenizer *tokenizer)
{
    return tokenizer->eos;
}
