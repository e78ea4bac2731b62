#include <stdlib.h>
#include <string.h>

#include "base/file_probe.h"
#include "base/log.h"
#include "base/numbers.h"
#include "cli/command.h"
#include "cli/input.h"
#include "cli/output.h"
#include "device/arithmetic.h"
#include "serving/request.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the results are written as they lie in memory");

struct dump {
    struct engine *engine;
    struct input_prompt prompt;
    enum step_kind kind;
    bool draft;
    struct output logits_file, sublayers_file;
    float *sublayers; /* [step][sublayer][width]; NULL unless they are wanted */
};

static void keep_sublayer(void *context, int sublayer, const float *output, int rows)
{
    struct dump *dump = context;
    const struct engine_info *info = engine_info(dump->engine);
    const size_t width = (size_t)info->width;
    for (size_t row = 0; row < (size_t)rows; row++)
        memcpy(dump->sublayers + (row * (size_t)info->sublayers + (size_t)sublayer) * width, output + row * width,
               width * sizeof *output);
}

static size_t sublayer_bytes(const struct engine_info *info, size_t rows)
{
    return rows * (size_t)info->sublayers * (size_t)info->width * sizeof(float);
}

static bool write_step(struct dump *dump, size_t first, size_t count, struct progress *progress, struct error *err)
{
    const struct engine_info *info = engine_info(dump->engine);
    const int32_t *ids = dump->prompt.tokens.ids + first;
    struct batch batch = batch_of(0, ids, count, dump->prompt.tokens.count - first - count);
    batch.pictures = dump->prompt.pictures;
    if (!(dump->kind == STEP_DECODE ? engine_decode(dump->engine, &batch, err)
                                    : engine_prefill(dump->engine, &batch, UNTIL_ASKED, err)))
        return false;
    for (size_t row = 0; row < count; row++) {
        const float *logits = dump->draft ? engine_draft_logits(dump->engine, (int)row, ids[row + 1], err)
                                          : engine_logits(dump->engine, (int)row, err);
        if (!logits || !output_write(&dump->logits_file, logits, (size_t)info->vocabulary * sizeof *logits, err))
            return false;
        progress_update(progress, first + row + 1);
    }
    return !dump->sublayers || output_write(&dump->sublayers_file, dump->sublayers, sublayer_bytes(info, count), err);
}

static bool write_all(struct dump *dump, int wanted_step, struct error *err)
{
    const struct engine_info *info = engine_info(dump->engine);
    if (!request_check_pictured_prompt(info, &dump->prompt.tokens, dump->prompt.pictures, err))
        return false;
    if (dump->draft && !info->has_draft_layer)
        return error_set(err, ERROR_USAGE,
                         "--draft needs a draft layer, and none is loaded for %s; name a side-car with --mtp",
                         gguf_path(info->gguf));
    const size_t total = dump->prompt.tokens.count - dump->draft;
    const size_t step = wanted_step == OPTION_AUTO ? total : (size_t)wanted_step;
    dump->kind = wanted_step != OPTION_AUTO && wanted_step <= MAX_LONE_ROWS ? STEP_DECODE : STEP_PREFILL;
    if (dump->sublayers_file.path) {
        dump->sublayers = malloc(sublayer_bytes(info, MIN(step, (size_t)MAX(info->chunk, LEAST_STEP_ROWS))));
        if (!dump->sublayers)
            return error_no_memory(err, "the sublayers' outputs");
        engine_watch_sublayers(dump->engine, keep_sublayer, dump);
    }
    struct progress progress = progress_start("computing logits", "tokens", 0, total);
    bool ok = true;
    for (size_t done = 0, end; ok && done < total; done = end) {
        end = MIN(done + step, dump->sublayers ? engine_chunk_end(dump->engine, done, total)
                                               : engine_passage_end(dump->engine, 0, total));
        ok = write_step(dump, done, end - done, &progress, err);
    }
    progress_finish(&progress);
    return ok;
}

/* Sizes the chunk for --step, unless the user chose the chunk. A decode step always fits. */
static bool open_engine(struct dump *dump, struct options *options, struct error *err)
{
    const size_t most_tokens = dump->prompt.tokens.count + dump->prompt.images.count * (size_t)options->image_tokens;
    if (options->engine.prefill == OPTION_AUTO && options->logits.step > MAX_LONE_ROWS)
        options->engine.prefill = (int)MIN((size_t)MIN(options->logits.step, LARGEST_CHUNK), most_tokens);
    options->engine.spec = options->logits.draft ? 2 : 1;
    options->engine.batch = 1;
    options->engine.cache_ram = 0;
    options->engine.cache_dir = NULL;
    dump->engine = input_open_engine(options, &dump->prompt, err);
    return dump->engine != NULL;
}

static bool check_draft(const struct dump *dump, struct error *err)
{
    return !dump->draft || dump->prompt.tokens.count >= 2 ||
           error_set(err, ERROR_USAGE, "--draft needs at least two tokens, as each row also takes the one after it");
}

static bool is_same(const char *first, const char *second)
{
    if (strcmp(first, "-") == 0 || strcmp(second, "-") == 0)
        return strcmp(first, second) == 0;
    return probe_is_same(first, second);
}

/* Any GGUF file is spared, as it may be a shard or the side-car of the model. */
static bool check_output(const struct options *options, const char *flag, const char *path, struct error *err)
{
    if (strcmp(path, "-") == 0)
        return true;
    if (probe_begins_with(path, "GGUF"))
        return error_set(err, ERROR_USAGE, "%s would overwrite the model %s; name another file", flag, path);
    if (!disk_has_file(path, NULL))
        return true;
    for (int i = 0; i < options->images.count; i++)
        if (is_same(path, options->images.items[i]))
            return error_set(err, ERROR_USAGE, "%s would overwrite the picture %s; name another file", flag, path);
    return !is_same(path, options->tokens_file) ||
           error_set(err, ERROR_USAGE, "%s would overwrite the tokens in %s; name another file", flag, path);
}

static bool check(const struct options *options, struct error *err)
{
    const char *sublayers = options->logits.sublayers_file;
    if (sublayers && is_same(sublayers, options->out))
        return error_set(err, ERROR_USAGE, "--out and --sublayers both name %s; give each a file of its own",
                         options->out);
    return check_output(options, "--out", options->out, err) &&
           (!sublayers || check_output(options, "--sublayers", sublayers, err));
}

static bool logits(struct options *options, struct error *err)
{
    struct dump dump = {.draft = options->logits.draft};
    request_limit_prompt(&dump.prompt.tokens, options->engine.context);
    bool ok =
        input_read_images(options, &dump.prompt, err) &&
        input_read_tokens(options->tokens_file, &dump.prompt.tokens, err) &&
        input_check_length(options, &dump.prompt.tokens, err) && check_draft(&dump, err) &&
        output_open(&dump.logits_file, options->out, err) &&
        (!options->logits.sublayers_file || output_open(&dump.sublayers_file, options->logits.sublayers_file, err)) &&
        open_engine(&dump, options, err) && write_all(&dump, options->logits.step, err);
    ok = output_close(&dump.sublayers_file, ok, err);
    ok = output_close(&dump.logits_file, ok, err);
    engine_close(dump.engine);
    free(dump.sublayers);
    input_prompt_free(&dump.prompt);
    return ok;
}

const struct command command_logits = {
    .name = "logits",
    .synopsis = "-m MODEL --tokens FILE --out FILE [OPTION...]",
    .summary = "Write the logits at every position of a list of tokens.",
    .groups = OPTIONS_LOGITS | OPTIONS_LOADING | OPTIONS_CLUSTER,
    .check = check,
    .run = logits,
};
