
#include "base/numbers.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/reference/formats.h"

static const struct {
    const char *name;
    void (*print)(void);
} formats[] = {
    {"markdown", reference_print_markdown}, {"man", reference_print_man},   {"bash", reference_print_bash},
    {"zsh", reference_print_zsh},           {"fish", reference_print_fish},
};

static bool print_reference(struct options *options, struct error *err)
{
    (void)err;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (text_equal_caseless(options->format, formats[i].name))
            formats[i].print();
    return true;
}

const struct command command_reference = {
    .name = "reference",
    .synopsis = "[OPTION...]",
    .summary = "Print every command and option, as a page of the manual or as shell completion.",
    .groups = OPTIONS_REFERENCE,
    .run = print_reference,
};
