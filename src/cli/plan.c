#include "cli/command.h"
#include "cli/output.h"
#include "engine/engine.h"

static bool plan(struct options *options, struct error *err)
{
    struct buffer text = {0};
    const bool ok = engine_describe_plan(&options->engine, &text, err);
    if (ok)
        output_text(stdout, text.data, text.length);
    buffer_free(&text);
    return ok;
}

const struct command command_plan = {
    .name = "plan",
    .synopsis = "-m MODEL [OPTION...]",
    .summary = "Show where every byte of a model would go, without loading it.",
    .groups = OPTIONS_LOADING | OPTIONS_STAGE,
    .run = plan,
};
