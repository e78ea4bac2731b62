#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/numbers.h"
#include "base/text_file.h"
#include "hub/convert/metadata.h"

enum { TYPE_NORMAL = 1, TYPE_CONTROL = 3, TYPE_USER_DEFINED = 4, TYPE_UNUSED = 5 };

struct token {
    struct gguf_string text; /* NULL data for an id that only pads the embedding */
    int type;
};

struct text_files {
    const struct checkpoint_config *config;
    const char *folder;
    json_t *tokenizer, *settings, *generation;
    struct token *tokens; /* one for each row of the embedding */
    size_t count;
};

static bool has_type(const json_t *step, const char *type)
{
    return strcmp(json_member_text(step, "type", ""), type) == 0;
}

static struct gguf_string string_of(const json_t *json)
{
    return (struct gguf_string){json_string_value(json), json_string_length(json)};
}

static const char *name_of_pattern(const char *pattern, bool whole_words)
{
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?"
#define SPACES "[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
    if (strcmp(pattern, CONTRACTIONS "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+" SPACES) == 0)
        return "qwen35";
    if (strcmp(pattern, CONTRACTIONS "\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+" SPACES) == 0)
        return "qwen2";
    if (strcmp(pattern, CONTRACTIONS "\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+" SPACES) == 0)
        return whole_words ? "llama-bpe" : "dbrx";
    return NULL;
}

/* GGUF's name for the steps that cut text into words, or NULL. The last step must map bytes to symbols. */
static const char *name_of_pretokenizer(const json_t *tokenizer)
{
    const json_t *last = json_object_get(tokenizer, "pre_tokenizer"), *first = NULL;
    const json_t *steps = json_object_get(last, "pretokenizers"),
                 *normalizer = json_object_get(tokenizer, "normalizer");
    if (json_array_size(steps) == 2)
        first = json_array_get(steps, 0);
    if (steps)
        last = json_array_size(steps) <= 2 ? json_array_get(steps, first ? 1 : 0) : NULL;
    if (!has_type(last, "ByteLevel") || json_is_true(json_object_get(last, "add_prefix_space")))
        return NULL;
    if (json_is_false(json_object_get(last, "use_regex")))
        return name_of_pattern(json_member_text(json_object_get(first, "pattern"), "Regex", ""),
                               json_is_true(json_object_get(json_object_get(tokenizer, "model"), "ignore_merges")));
    if (!first)
        return has_type(normalizer, "NFC") ? "olmo" : "gpt-2";
    return has_type(first, "Digits") && json_is_true(json_object_get(first, "individual_digits")) ? "smollm" : NULL;
}

/* GGUF has no key for one. NFC leaves most text as it is; any other step would change the tokens. */
static bool check_normalizer(const json_t *normalizer, struct error *err)
{
    const json_t *steps = json_object_get(normalizer, "normalizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!check_normalizer(json_array_get(steps, i), err))
            return false;
    return !json_is_object(normalizer) || has_type(normalizer, "Sequence") || has_type(normalizer, "NFC") ||
           error_set(err, ERROR_BAD_MODEL,
                     "its tokenizer has the normalizer '%.40s', which GGUF cannot record; choose another model",
                     json_member_text(normalizer, "type", ""));
}

static bool write_kind(struct gguf_writer *writer, const struct text_files *files, struct error *err)
{
    const json_t *model = json_object_get(files->tokenizer, "model");
    if (!has_type(model, "BPE") || json_is_true(json_object_get(model, "byte_fallback")))
        return error_set(
            err, ERROR_BAD_MODEL, "the tokenizer is %s, but only byte-level BPE is supported; choose another model",
            has_type(model, "BPE") ? "SentencePiece" : json_member_text(model, "type", "of no known type"));
    if (!check_normalizer(json_object_get(files->tokenizer, "normalizer"), err))
        return false;
    const char *pre = name_of_pretokenizer(files->tokenizer);
    if (!pre)
        return error_set(err, ERROR_BAD_MODEL,
                         "its pre_tokenizer is none of qwen35, qwen2, llama-bpe, dbrx, gpt-2, olmo and smollm; "
                         "choose another model, or a GGUF file of this one");
    gguf_write_text(writer, "tokenizer.ggml.model", "gpt2");
    gguf_write_text(writer, "tokenizer.ggml.pre", pre);
    return true;
}

static bool set_token(const struct text_files *files, const json_t *id, struct token token, struct error *err)
{
    size_t index;
    if (!token.text.data || !json_whole_number(id, files->count - 1, &index))
        return error_set(
            err, ERROR_BAD_MODEL,
            "token '%s' has the id %.0f, but config.json's vocab_size is %zu; take both from the same model",
            token.text.data ? token.text.data : "", json_number_value(id), files->count);
    files->tokens[index] = token;
    return true;
}

/* Some publishers leave markup of the form <|...|> unmarked. */
static bool set_added_token(const struct text_files *files, const json_t *added, struct error *err)
{
    const char *text = json_member_text(added, "content", "");
    const bool control =
        json_is_true(json_object_get(added, "special")) || (strncmp(text, "<|", 2) == 0 && path_ends_with(text, "|>"));
    const struct token token = {string_of(json_object_get(added, "content")),
                                control ? TYPE_CONTROL : TYPE_USER_DEFINED};
    return set_token(files, json_object_get(added, "id"), token, err);
}

static bool read_tokens(const struct text_files *files, struct error *err)
{
    json_t *vocabulary = json_object_get(json_object_get(files->tokenizer, "model"), "vocab");
    if (!json_object_size(vocabulary))
        return error_set(err, ERROR_BAD_MODEL, "it has no vocabulary; use another release of this model");
    for (void *member = json_object_iter(vocabulary); member; member = json_object_iter_next(vocabulary, member)) {
        const char *text = json_object_iter_key(member);
        if (!set_token(files, json_object_iter_value(member), (struct token){{text, strlen(text)}, TYPE_NORMAL}, err))
            return false;
    }
    const json_t *added = json_object_get(files->tokenizer, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        if (!set_added_token(files, json_array_get(added, i), err))
            return false;
    return true;
}

static void write_tokens(struct gguf_writer *writer, const struct text_files *files)
{
    gguf_write_array(writer, "tokenizer.ggml.tokens", GGUF_STRING, files->count);
    for (size_t id = 0; id < files->count; id++) {
        char filler[32];
        struct gguf_string text = files->tokens[id].text;
        if (!text.data)
            text = (struct gguf_string){filler, (size_t)snprintf(filler, sizeof filler, "[PAD%zu]", id)};
        gguf_write_text_element(writer, text);
    }
    gguf_write_array(writer, "tokenizer.ggml.token_type", GGUF_I32, files->count);
    for (size_t id = 0; id < files->count; id++)
        gguf_write_integer_element(writer, GGUF_I32,
                                   files->tokens[id].text.data ? files->tokens[id].type : TYPE_UNUSED);
}

/* A merge is "left right" in older files, and a pair in newer ones. */
static bool write_merges(struct gguf_writer *writer, const struct text_files *files, struct error *err)
{
    const json_t *merges = json_object_get(json_object_get(files->tokenizer, "model"), "merges");
    gguf_write_array(writer, "tokenizer.ggml.merges", GGUF_STRING, json_array_size(merges));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        const char *left = json_string_value(json_array_get(merge, 0)),
                   *right = json_string_value(json_array_get(merge, 1));
        struct buffer joined = {0};
        if (left && right)
            buffer_printf(&joined, "%s %s", left, right);
        const struct gguf_string text =
            joined.data ? (struct gguf_string){joined.data, joined.length} : string_of(merge);
        const bool ok = text.data && !joined.failed;
        if (ok)
            gguf_write_text_element(writer, text);
        buffer_free(&joined);
        if (!ok)
            return error_set(err, ERROR_BAD_MODEL,
                             "merge %zu is not a pair of tokens; use another release of this model", i);
    }
    return true;
}

static bool find_token(const struct text_files *files, const char *text, size_t *id)
{
    for (*id = 0; text && *id < files->count; ++*id)
        if (files->tokens[*id].text.data && gguf_string_equals(files->tokens[*id].text, text))
            return true;
    return false;
}

/* The tokenizer names a token by its text, and the model by its id. They disagree in chat models, where the tokenizer
 * is right. */
static bool find_special(const struct text_files *files, const char *text_key, const char *id_key, size_t *id)
{
    const json_t *named = json_object_get(files->settings, text_key);
    return find_token(files, json_member_text(named, "content", json_string_value(named)), id) ||
           checkpoint_token_id(files->config, files->config->text, id_key, 0, id);
}

/* The token that the post-processor puts before every text, if any. */
static const char *leading_token(const json_t *processor)
{
    const json_t *first = json_array_get(json_object_get(processor, "single"), 0);
    const char *token = json_member_text(json_object_get(first, "SpecialToken"), "id", NULL);
    const json_t *steps = json_object_get(processor, "processors");
    for (size_t i = 0; !token && i < json_array_size(steps); i++)
        token = leading_token(json_array_get(steps, i));
    return token;
}

static void write_special_tokens(struct gguf_writer *writer, const struct text_files *files)
{
    static const char *const other_end_keys[] = {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"};
    size_t id, eos;
    const bool leads = find_token(files, leading_token(json_object_get(files->tokenizer, "post_processor")), &id);
    const bool has_bos = leads || find_special(files, "bos_token", "bos_token_id", &id);
    if (has_bos)
        gguf_write_u32(writer, "tokenizer.ggml.bos_token_id", (uint32_t)id);
    gguf_write_bool(writer, "tokenizer.ggml.add_bos_token",
                    leads || (has_bos && json_is_true(json_object_get(files->settings, "add_bos_token"))));
    if (find_special(files, "pad_token", "pad_token_id", &id))
        gguf_write_u32(writer, "tokenizer.ggml.padding_token_id", (uint32_t)id);
    if (!find_special(files, "eos_token", "eos_token_id", &eos))
        return;
    gguf_write_u32(writer, "tokenizer.ggml.eos_token_id", (uint32_t)eos);
    size_t others = 0;
    for (size_t i = 0; checkpoint_token_id(files->config, files->generation, "eos_token_id", i, &id); i++)
        if (id != eos && others < COUNT_OF(other_end_keys))
            gguf_write_u32(writer, other_end_keys[others++], (uint32_t)id);
}

static bool write_tokenizer(struct gguf_writer *writer, const struct text_files *files, struct error *err)
{
    if (!write_kind(writer, files, err) || !read_tokens(files, err) || !write_merges(writer, files, err)) {
        error_prefix(err, path_format("%s/tokenizer.json", files->folder).text);
        return false;
    }
    write_tokens(writer, files);
    write_special_tokens(writer, files);
    return true;
}

static bool write_template(struct gguf_writer *writer, const struct text_files *files, struct error *err)
{
    const json_t *templates = json_object_get(files->settings, "chat_template");
    const char *text = json_string_value(templates);
    for (size_t i = 0; i < json_array_size(templates); i++)
        if (strcmp(json_member_text(json_array_get(templates, i), "name", ""), "default") == 0)
            text = json_member_text(json_array_get(templates, i), "template", NULL);
    const struct path path = path_format("%s/chat_template.jinja", files->folder);
    struct buffer file = {0};
    const bool ok = !disk_has_file(path.text, NULL) || file_read_text(path.text, &file, err);
    if (ok && (file.length || text))
        gguf_write_text(writer, "tokenizer.chat_template", file.length ? file.data : text);
    buffer_free(&file);
    return ok;
}

static void write_sampling(struct gguf_writer *writer, const json_t *generation)
{
    static const char *const reals[][2] = {
        {"temperature", "general.sampling.temp"},
        {"top_p", "general.sampling.top_p"},
        {"min_p", "general.sampling.min_p"},
        {"repetition_penalty", "general.sampling.penalty_repeat"},
    };
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        if (json_is_number(json_object_get(generation, reals[i][0])))
            gguf_write_f32(writer, reals[i][1], (float)checkpoint_real(generation, reals[i][0], 0));
    size_t top_k;
    if (json_whole_number(json_object_get(generation, "top_k"), INT32_MAX, &top_k))
        gguf_write_u32(writer, "general.sampling.top_k", (uint32_t)top_k);
}

static bool read_files(struct text_files *files, struct error *err)
{
    files->tokenizer = json_file_read(files->folder, "tokenizer.json", true, err);
    if (files->tokenizer)
        files->settings = json_file_read(files->folder, "tokenizer_config.json", false, err);
    if (files->settings)
        files->generation = json_file_read(files->folder, "generation_config.json", false, err);
    files->tokens = calloc(files->count, sizeof *files->tokens);
    return files->generation && (files->tokens || error_no_memory(err, "the vocabulary"));
}

bool convert_text_keys(struct gguf_writer *writer, const struct checkpoint_config *config, const char *folder,
                       struct error *err)
{
    struct text_files files = {.config = config, .folder = folder, .count = config->sizes[DIM_VOCABULARY]};
    const bool ok =
        read_files(&files, err) && write_tokenizer(writer, &files, err) && write_template(writer, &files, err);
    if (ok)
        write_sampling(writer, files.generation);
    free(files.tokens);
    json_decref(files.generation);
    json_decref(files.settings);
    json_decref(files.tokenizer);
    return ok;
}
