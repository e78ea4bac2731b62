#include "hub/convert.h"
#include "cli/command.h"

static bool convert(struct options *options, struct error *err)
{
    return hub_convert(options->operand, options->out, options->type, err);
}

const struct command command_convert = {
    .name = "convert",
    .synopsis = "FOLDER --out FILE [OPTION...]",
    .summary = "Make a GGUF file from a folder of safetensors.",
    .operand = "FOLDER",
    .groups = OPTIONS_CONVERT,
    .run = convert,
};
