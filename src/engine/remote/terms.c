#include "engine/remote/terms.h"

#include <stdio.h>

#include "base/disk.h"
#include "engine/engine.h"

bool terms_name_model(struct greeting *greeting, const struct model *model, struct identity *identity,
                      const atomic_bool *stop, struct error *err)
{
    struct model_digests digests;
    if (!identity_compute(identity, stop, &digests, err))
        return false;
    memcpy(greeting->model, digests.model.bytes, sizeof greeting->model);
    snprintf(greeting->model_name, sizeof greeting->model_name, "%s", path_last_part(gguf_path(model->gguf)));
    return true;
}

struct terms terms_of_driver(const struct plan *plan, const struct options *options)
{
    struct terms terms = {
        .context = plan->context,
        .sequences = plan->stages[0].stage.sequences,
        .window = plan->stages[0].stage.window,
        .chunk = plan->chunk,
        .chunk_is_given = options->prefill != OPTION_AUTO,
        .timeout_ms = (int32_t)(1000 * options->stage_timeout),
    };
    snprintf(terms.kv, sizeof terms.kv, "%s", plan_kv_name(plan));
    return terms;
}

/* The ranks of a cluster have the same flags, of which rank 0's command may make something else. */
struct terms terms_of_stage(const struct options *options)
{
    if (options->mpi)
        return (struct terms){0};
    struct terms terms = {
        .context = options->context == OPTION_AUTO ? 0 : options->context,
        .sequences = options_has(options, "batch") ? options->batch : 0,
        .window = options->spec == OPTION_AUTO ? 0 : options->spec,
    };
    if (options->exact || options_has(options, "kv"))
        snprintf(terms.kv, sizeof terms.kv, "%s", kv_format_name(plan_kv_format(options)));
    return terms;
}

static bool set_number(struct options *options, const char *name, int value, struct error *err)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    return options_set(options, OPTIONS_LOADING, name, text, err);
}

bool terms_adopt(const struct terms *terms, struct options *options, struct error *err)
{
    if (terms->chunk < 1 || terms->chunk > LARGEST_CHUNK)
        return error_set(err, ERROR_IO, "the driver asks for chunks of %d tokens", terms->chunk);
    if (options->prefill == OPTION_AUTO && terms->chunk_is_given)
        options->prefill = terms->chunk;
    options->exact = strcmp(terms->kv, kv_format_name(KV_F32)) == 0;
    return (options->exact || options_set(options, OPTIONS_LOADING, "kv", terms->kv, err)) &&
           set_number(options, "ctx", terms->context, err) && set_number(options, "batch", terms->sequences, err) &&
           set_number(options, "spec", terms->window, err);
}
