/* The input is a GGUF file, or if it begins with "#" the description of one, with a line for each entry:
 *
 *     KEY = NUMBER...    KEY ~ REAL    KEY : WORD...    TENSOR @ TYPE LENGTH...
 *
 * A tensor that the model then misses is added in the shape that it asks for, so any metadata reaches the end of the
 * binding. What was described must be read back, and all that a model refers to must lie within its file. */
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/prompt.h"
#include "model/model.h"
#include "support.h"

#define MOST_WORDS 64
#define MOST_ADDED_TENSORS 80
#define MOST_VALUES ((size_t)1 << 34)

struct entry {
    char *line, *name, kind, *words[MOST_WORDS];
    size_t count;
};

/* The caller frees `line`. */
static struct entry take_entry(struct gguf_string *description)
{
    const struct gguf_string line = take_until(description, "\n");
    struct entry entry = {.line = strndup(line.data, line.length)};
    char *rest;
    entry.name = strtok_r(entry.line, " ", &rest);
    const char *kind = entry.name ? strtok_r(NULL, " ", &rest) : NULL;
    while (kind && entry.count < MOST_WORDS && (entry.words[entry.count] = strtok_r(NULL, " ", &rest)))
        entry.count++;
    entry.kind = entry.count ? *kind : '\0';
    return entry;
}

static bool write_tensor(struct gguf_writer *writer, const char *name, uint32_t type, const char *lengths)
{
    size_t shape[GGUF_MAX_RANK], values = 1;
    for (int axis = 0; axis < GGUF_MAX_RANK; axis++) {
        char *end;
        shape[axis] = strtoull(lengths + strspn(lengths, ", "), &end, 10);
        shape[axis] = MAX(shape[axis], 1);
        lengths = end;
        if (shape[axis] > MOST_VALUES / values)
            return false;
        values *= shape[axis];
    }
    if (!quant_traits(type))
        return false;
    gguf_write_tensor(writer, name, (enum quant_type)type, shape);
    return true;
}

static void write_entry(struct gguf_writer *writer, const struct entry *entry)
{
    if (entry->kind == '=' || entry->kind == ':')
        gguf_write_array(writer, entry->name, entry->kind == '=' ? GGUF_I64 : GGUF_STRING, entry->count);
    struct buffer lengths = {0};
    for (size_t i = 0; i < entry->count; i++) {
        char *word = entry->words[i];
        if (entry->kind == '=')
            gguf_write_integer_element(writer, GGUF_I64, strtoll(word, NULL, 10));
        for (char *joint = word; entry->kind == ':' && (joint = strchr(joint, '^'));) /* a space, as in a merge */
            *joint = ' ';
        if (entry->kind == ':')
            gguf_write_text_element(writer, (struct gguf_string){word, strlen(word)});
        if (entry->kind == '@' && i > 0)
            buffer_printf(&lengths, "%s ", word);
    }
    if (entry->kind == '~')
        gguf_write_f32(writer, entry->name, strtof(entry->words[0], NULL));
    if (entry->kind == '@')
        write_tensor(writer, entry->name, (uint32_t)strtoul(entry->words[0], NULL, 10), text_in(&lengths).data);
    buffer_free(&lengths);
}

static void check_entry(const struct gguf *gguf, const struct entry *entry)
{
    for (size_t i = 0; entry->kind == '=' && i < entry->count; i++) {
        int64_t number;
        CHECK(gguf_integer(gguf_find(gguf, entry->name), i, &number) && number == strtoll(entry->words[i], NULL, 10));
    }
    if (entry->kind == ':')
        CHECK(gguf_find(gguf, entry->name) && gguf_find(gguf, entry->name)->count == entry->count);
}

static bool add_missing_tensor(struct gguf_writer *writer, const struct error *err)
{
    char name[100], lengths[100];
    int end = 0;
    const char *report = strstr(err->message, ": tensor ");
    return report && sscanf(report, ": tensor %99s of shape [%99[0-9, ]] is missing%n", name, lengths, &end) == 2 &&
           end && write_tensor(writer, name, QUANT_F16, lengths);
}

static void check_inside(struct file_range range)
{
    CHECK(range.data >= range.file->data && range.bytes <= range.file->size &&
          (size_t)(range.data - range.file->data) <= range.file->size - range.bytes);
}

static void check_container(const struct gguf *gguf)
{
    for (size_t i = 0; i < gguf_value_count(gguf); i++) {
        const struct gguf_value *value = gguf_value_at(gguf, i);
        struct gguf_string text;
        double real;
        CHECK(gguf_find(gguf, value->key) == value);
        CHECK(!gguf_text(value, value->count, &text) && !gguf_real(value, value->count, &real));
        if (gguf_text(value, value->count - 1, &text))
            is_utf8(text); /* for ASan to see it read */
        else
            CHECK(!value->count || gguf_real(value, value->count - 1, &real));
    }
    for (size_t i = 0; i < gguf_tensor_count(gguf); i++) {
        const struct gguf_tensor *tensor = gguf_tensor_at(gguf, i);
        CHECK(gguf_find_tensor(gguf, tensor->name) == tensor);
        CHECK(tensor->bytes == quant_row_bytes(tensor->type, (size_t)tensor->shape[0]) * (size_t)tensor->shape[1] *
                                   (size_t)tensor->shape[2] * (size_t)tensor->shape[3]);
        check_inside((struct file_range){tensor->file, tensor->data, tensor->bytes});
    }
}

static void check_text_keys(const struct gguf *gguf)
{
    struct error err = {0};
    struct tokenizer *tokenizer = tokenizer_open(gguf, &err);
    struct chat_template template;
    struct conversation conversation = {0};
    struct token_list tokens = {0};
    conversation_add(&conversation, "user", "ab <s>", strlen("ab <s>"));
    if (!tokenizer || !chat_template_open(&template, gguf, tokenizer, &err) ||
        !prompt_encode(&template, &conversation, &tokens, &err))
        check_refusal(&err);
    else
        CHECK(token_list_check(&tokens, gguf_find(gguf, "tokenizer.ggml.tokens")->count, &err));
    token_list_free(&tokens);
    conversation_free(&conversation);
    tokenizer_close(tokenizer);
}

static void check_weights(const struct model *model)
{
    const struct weights *weights = &model->weights;
    for (size_t i = 0; i < weights->dense_count; i++) {
        const struct dense_tensor *dense = &weights->dense[i];
        check_inside(dense->source);
        CHECK(dense->matrix || dense->source.bytes == quant_row_bytes(dense->type, dense->values));
    }
    for (int layer = 0; layer < weights->experts.layer_count; layer++)
        for (int part = 0; part < EXPERT_PARTS; part++)
            check_inside(expert_part_range(&weights->experts.layers[layer], weights->experts.per_layer - 1, part));
    const struct ngram_config *ngram = &model->config.ngram;
    for (int head = 0; head < ngram->heads; head++)
        CHECK(ngram->head_offsets[head] + ngram->head_rows[head] <= (uint64_t)weights->ngram_table->shape[1]);
}

/* Any model can be cut in two, and no tensor is lost or doubled by that. */
static void check_model(const struct model *model)
{
    const int layers = model->config.layers;
    const struct layer_span spans[] = {{0, layers / 2, .has_embedding = true}, {layers / 2, layers, .has_head = true}};
    size_t tensors = 0;
    check_weights(model);
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        struct error err;
        struct model *slice = model_slice(model, spans[i], &err);
        if (!slice)
            fail("%s", err.message);
        check_weights(slice);
        tensors += slice->weights.dense_count;
        model_close(slice);
    }
    CHECK(tensors == model->weights.dense_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct gguf_string input = {(const char *)data, size};
    const bool described = size && data[0] == '#';
    struct gguf_writer writer = {0};
    for (struct gguf_string rest = input; described && rest.length;) {
        const struct entry entry = take_entry(&rest);
        write_entry(&writer, &entry);
        free(entry.line);
    }
    struct path path = described ? scratch_write_gguf("model.gguf", &writer) : scratch_write("model.gguf", input);
    struct error err = {0};
    struct gguf *gguf = gguf_open(path.text, &err);
    struct model *model = NULL;
    if (gguf) {
        for (struct gguf_string rest = input; described && rest.length;) {
            const struct entry entry = take_entry(&rest);
            check_entry(gguf, &entry);
            free(entry.line);
        }
        check_container(gguf);
        check_text_keys(gguf);
        /* As its own side-car, a file reports what its draft layer misses. */
        const char *mtp = memmem(data, size, "nextn", strlen("nextn")) ? path.text : "off";
        while (!(model = model_open(path.text, mtp, &err)) && described && writer.tensor_count < MOST_ADDED_TENSORS &&
               add_missing_tensor(&writer, &err))
            scratch_write_gguf("model.gguf", &writer);
    }
    if (model)
        check_model(model);
    else
        check_refusal(&err);
    model_close(model);
    gguf_close(gguf);
    gguf_writer_free(&writer);
    return 0;
}
