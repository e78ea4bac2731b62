#include "hub/pull/choice.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "format/gguf.h"
#include "format/safetensors.h"
#include "model/sidecar.h"

/* The default is the first of these that a repository has: about 4 bits, then more, then fewer. */
static const char *const default_quants[] = {
    "Q4_K_M",    "UD-Q4_K_XL", "UD-Q4_K_M", "Q4_K_S", "IQ4_XS", "UD-IQ4_XS", "IQ4_NL", "Q4_0", "MXFP4",
    "MXFP4_MOE", "Q5_K_M",     "Q6_K",      "Q8_0",   "Q3_K_M", "IQ3_S",     "BF16",   "F16",
};

/* The path without its shard number and ending, which a set's shards share. */
static struct path stem_of(const char *path)
{
    struct gguf_shard_name shard;
    const int length = gguf_parse_shard_name(path, &shard) ? shard.stem_length : (int)(strrchr(path, '.') - path);
    return path_format("%.*s", length, path);
}

/* The last word of the path that names a type, such as Q4_K_M or UD-IQ4_XS, or else the file's own stem. */
static struct path label_of(const char *path)
{
    const struct path stem = stem_of(path);
    const char *start = NULL;
    for (const char *c = stem.text; *c; c++)
        if ((c == stem.text || strchr("-._/ ", c[-1])) && file_name_begins_type(c))
            start = c;
    if (!start)
        return path_format("%s", path_last_part(stem.text));
    const char *end = start + strcspn(start, "-./ "), *dynamic = start - MIN(start - stem.text, 3);
    if (file_name_starts_with(dynamic, "UD-") && (dynamic == stem.text || !isalnum((unsigned char)dynamic[-1])))
        start = dynamic;
    return path_format("%.*s", (int)(end - start), start);
}

static bool same_set(const char *a, const char *b)
{
    struct gguf_shard_name first, second;
    return gguf_parse_shard_name(a, &first) && gguf_parse_shard_name(b, &second) && first.count == second.count &&
           first.stem_length == second.stem_length && strncmp(a, b, (size_t)first.stem_length) == 0;
}

/* The files of the model that begins at `first`; sorting has made a set's shards neighbours. */
static size_t count_members(const struct hub_listing *listing, size_t first)
{
    size_t count = 1;
    while (first + count < listing->count && same_set(listing->files[first].path, listing->files[first + count].path))
        count++;
    return count;
}

static void choose_members(struct hub_listing *listing, size_t first)
{
    const size_t members = count_members(listing, first);
    for (size_t i = 0; i < members; i++)
        listing->files[first + i].chosen = true;
}

static bool has_plain_model(const struct hub_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        if (file_name_role(listing->files[i].path) == FILE_MODEL)
            return true;
    return false;
}

/* Of a model that is published with and without its n-gram table, the whole one is meant. */
static bool has_whole_twin(const struct hub_listing *listing, const char *path)
{
    if (!file_name_starts_with(path_last_part(path), WITHOUT_TABLE_PREFIX))
        return false;
    const struct path stem = stem_of(path_last_part(path) + strlen(WITHOUT_TABLE_PREFIX));
    for (size_t i = 0; i < listing->count; i++) {
        const char *other = listing->files[i].path;
        if (file_name_role(other) == FILE_MODEL && strcmp(stem_of(path_last_part(other)).text, stem.text) == 0)
            return true;
    }
    return false;
}

/* A NULL `quant` matches every model. A file that may be no model must be named, unless there is nothing else. */
static bool matches(const struct hub_listing *listing, size_t index, const char *quant)
{
    const char *path = listing->files[index].path;
    const enum file_role role = file_name_role(path);
    if ((role != FILE_MODEL && role != FILE_DOUBTFUL) || (index > 0 && same_set(listing->files[index - 1].path, path)))
        return false;
    if (quant && (strcmp(quant, path) == 0 || strcmp(quant, path_last_part(path)) == 0))
        return true;
    return (!quant || text_equal_caseless(quant, label_of(path).text)) &&
           (role == FILE_MODEL || !has_plain_model(listing)) && !has_whole_twin(listing, path);
}

static size_t count_matches(const struct hub_listing *listing, const char *quant, size_t *last)
{
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (matches(listing, i, quant)) {
            *last = i;
            count++;
        }
    return count;
}

bool hub_has_gguf_model(const struct hub_listing *listing)
{
    size_t last;
    return count_matches(listing, NULL, &last) > 0;
}

bool hub_model_at(const struct hub_listing *listing, size_t first, struct hub_model *model)
{
    const char *path = listing->files[first].path;
    if (!matches(listing, first, path))
        return false;
    *model = (struct hub_model){label_of(path), .files = count_members(listing, first)};
    size_t last = first;
    if (count_matches(listing, model->quant.text, &last) != 1 || last != first)
        model->quant = path_format("%s", path);
    struct gguf_shard_name shard;
    model->is_whole = !gguf_parse_shard_name(path, &shard) || model->files == (size_t)shard.count;
    return true;
}

static void list_choices(const struct hub_listing *listing, const char *quant, struct buffer *text)
{
    struct hub_model model;
    for (size_t i = 0; i < listing->count && text->length < KIB; i++)
        if (matches(listing, i, quant) && hub_model_at(listing, i, &model))
            buffer_printf(text, "%s%s", text->length ? ", " : "", model.quant.text);
}

static void refuse_choice(const struct hub_listing *listing, const char *repository, const char *quant, size_t found,
                          struct error *err)
{
    struct buffer choices = {0};
    list_choices(listing, found ? quant : NULL, &choices);
    error_record(err, ERROR_BAD_MODEL, "%s has %s %s model%s; ask for %s:QUANT with one of %s", repository,
                 found ? "several" : "no", quant ? quant : "GGUF", found ? "s" : "", repository,
                 choices.data ? choices.data : "its files' names");
    buffer_free(&choices);
}

const struct hub_file *hub_choose_gguf(struct hub_listing *listing, const char *repository, const char *quant,
                                       struct error *err)
{
    size_t first = 0;
    for (size_t i = 0; !quant && i < COUNT_OF(default_quants); i++)
        if (count_matches(listing, default_quants[i], &first))
            quant = default_quants[i];
    const size_t found = count_matches(listing, quant, &first);
    if (found != 1) {
        refuse_choice(listing, repository, quant, found, err);
        return NULL;
    }
    struct hub_file *files = &listing->files[first];
    struct gguf_shard_name shard;
    const size_t members = count_members(listing, first);
    if (gguf_parse_shard_name(files->path, &shard) && members != (size_t)shard.count) {
        error_record(err, ERROR_BAD_MODEL, "%s has only %zu of the %d shards of %s; try later, or choose another type",
                     repository, members, shard.count, stem_of(files->path).text);
        return NULL;
    }
    choose_members(listing, first);
    return files;
}

static bool add_sidecar(struct hub_listing *listing, const char *model, enum file_role role)
{
    const char **paths = calloc(listing->count + 1, sizeof *paths);
    if (!paths)
        return false;
    for (size_t i = 0; i < listing->count; i++)
        paths[i] = listing->files[i].path;
    const size_t first = sidecar_choose(model, role, paths, listing->count);
    free(paths);
    if (first == listing->count)
        return false;
    choose_members(listing, first);
    return true;
}

bool hub_choose_sidecar(struct hub_listing *listing, const char *model, enum file_role role)
{
    for (size_t i = 0; i < listing->count; i++)
        listing->files[i].chosen = false;
    return add_sidecar(listing, model, role);
}

size_t hub_choose_for_removal(struct hub_listing *listing, const char *quant)
{
    size_t models = 0, chosen = 0, last = 0;
    for (size_t i = 0; i < listing->count; i++) {
        models += matches(listing, i, listing->files[i].path);
        if (matches(listing, i, quant)) {
            choose_members(listing, last = i);
            chosen++;
        }
    }
    if (chosen && chosen == models) {
        add_sidecar(listing, listing->files[last].path, FILE_DRAFT_SIDECAR);
        add_sidecar(listing, listing->files[last].path, FILE_NGRAM_TABLE);
        add_sidecar(listing, listing->files[last].path, FILE_TOWER);
    }
    return chosen;
}

static size_t choose_all(struct hub_listing *listing, bool (*wanted)(const char *path))
{
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++) {
        listing->files[i].chosen = wanted(listing->files[i].path);
        count += listing->files[i].chosen;
    }
    return count;
}

static bool is_description(const char *path)
{
    static const char *const names[] = {"config.json",           "generation_config.json", "tokenizer.json",
                                        "tokenizer_config.json", "chat_template.jinja",    "preprocessor_config.json",
                                        "processor_config.json", SAFETENSORS_INDEX};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(path, names[i]) == 0)
            return true;
    return false;
}

static bool is_single_checkpoint(const char *path)
{
    return strcmp(path, SAFETENSORS_SINGLE) == 0;
}

/* Mistral's repositories hold the same weights again as consolidated.safetensors. */
static bool is_checkpoint_shard(const char *path)
{
    return path_ends_with(path, ".safetensors") && !strchr(path, '/') && !file_name_starts_with(path, "consolidated") &&
           !file_name_starts_with(path, "adapter");
}

void hub_choose_descriptions(struct hub_listing *listing)
{
    choose_all(listing, is_description);
}

size_t hub_choose_weights(struct hub_listing *listing)
{
    return choose_all(listing, is_single_checkpoint) ? 1 : choose_all(listing, is_checkpoint_shard);
}
