/* What --help and the pages of the manual have in common. */
#pragma once

#include "cli/command.h"

#define WORDING_PURPOSE "Strata runs GGUF language models, with the busiest experts of a large one on the GPU."

/* A group of options that several commands share. */
struct section {
    enum option_group group;
    const char *title;
};

/* Ends with one that has no title. */
extern const struct section wording_sections[];

/* Those of its groups that are in no section. */
unsigned wording_own_groups(const struct command *command);

struct row_text {
    char flags[64], help[512];
};

struct row_text wording_of_row(const struct option_row *row);
