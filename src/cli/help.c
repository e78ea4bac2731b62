#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

#define LINE_WIDTH 100
#define HELP_COLUMN 30

/* The groups that several commands share. */
static const struct section {
    enum option_group group;
    const char *title;
} sections[] = {
    {OPTIONS_LOADING, "Loading a model"}, {OPTIONS_STAGE, "Being a stage for another PC"},
    {OPTIONS_CLUSTER, "Clusters"},        {OPTIONS_REPLY, "Replies and sampling"},
    {OPTIONS_GENERAL, "Every command"},
};

static unsigned own_groups(const struct command *command)
{
    unsigned groups = command->groups;
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        groups &= ~(unsigned)sections[i].group;
    return groups;
}

struct row_text {
    char flags[64], help[512];
};

static struct row_text row_text(const struct option_row *row)
{
    struct row_text text;
    const char letter[] = {'-', row->letter, ',', ' ', '\0'};
    snprintf(text.flags, sizeof text.flags, "%s--%s%s%s", row->letter ? letter : "", row->name, row->value ? " " : "",
             row->value ? row->value : "");
    char initial[64] = "", variable[96] = "";
    if (row->initial)
        snprintf(initial, sizeof initial, " Default: %s.", row->initial);
    if (row->synonym)
        snprintf(variable, sizeof variable, " Also %s=... or %s=....", row->variable, row->synonym);
    else if (row->variable)
        snprintf(variable, sizeof variable, " Also %s=%s.", row->variable, row->value ? "..." : "1");
    snprintf(text.help, sizeof text.help, "%s%s%s%s", row->help, initial, variable, row->required ? " Required." : "");
    return text;
}

/* Prints `text` from HELP_COLUMN on, wrapped at spaces. The line so far ends at `column`. */
static void print_wrapped(const char *text, int column)
{
    if (column >= HELP_COLUMN - 1)
        column = LINE_WIDTH;
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column + 1 + length > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", MAX(1, HELP_COLUMN - column), "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void print_rows(const char *title, unsigned groups)
{
    if (groups)
        printf("\n%s:\n", title);
    for (const struct option_row *row = option_table; row->name; row++) {
        if (row->group & groups) {
            const struct row_text text = row_text(row);
            print_wrapped(text.help, printf("  %s%s", row->letter ? "" : "    ", text.flags));
        }
    }
}

void help_print_overview(void)
{
    puts("Strata runs GGUF language models, with the busiest experts of a large one on the GPU.\n\n"
         "Usage: strata COMMAND [OPTION...]\n       strata --version\n\nCommands:");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-11s%s\n", (*command)->name, (*command)->summary);
    puts("\n'strata COMMAND --help' lists a command's options.");
}

void help_print_command(const struct command *command)
{
    printf("%s\n\nUsage: strata %s %s\n", command->summary, command->name, command->synopsis);
    print_rows("Options", own_groups(command));
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_rows(sections[i].title, (command->groups | OPTIONS_GENERAL) & sections[i].group);
}

static void print_cell(const char *text)
{
    for (; *text; text++) {
        if (*text == '|' || *text == '[')
            putchar('\\');
        putchar(*text);
    }
}

static void print_table(unsigned groups)
{
    if (groups)
        puts("\n| Option | Meaning |\n|---|---|");
    for (const struct option_row *row = option_table; row->name; row++) {
        if (row->group & groups) {
            const struct row_text text = row_text(row);
            fputs("| `", stdout);
            print_cell(text.flags);
            fputs("` | ", stdout);
            print_cell(text.help);
            puts(" |");
        }
    }
}

static void print_section(const struct section *section)
{
    printf("\n## %s\n", section->title);
    const char *before = "\nFor ";
    for (const struct command *const *command = commands; *command; command++) {
        if ((*command)->groups & section->group) {
            printf("%s`%s`", before, (*command)->name);
            before = ", ";
        }
    }
    if (section->group != OPTIONS_GENERAL)
        puts(section->group & (OPTIONS_LOADING | OPTIONS_REPLY) ? " and [the library](library.md)." : ".");
    print_table(section->group);
}

static bool print_reference(struct options *options, struct error *err)
{
    (void)options, (void)err;
    puts("# Commands and options\n\n"
         "`strata reference` prints this page from the table in `src/base/option_table.c`.\n\n"
         "An option is written `--name value` or `--name=value`, and overrides its environment variable. Results go\n"
         "to standard output, and messages to standard error. The exit status is 0, 1 for a failure, or 2 for a wrong\n"
         "call. `strata --version` prints the version, and `strata --serve` is `strata serve`.");
    for (const struct command *const *entry = commands; *entry; entry++) {
        const struct command *command = *entry;
        printf("\n## strata %s\n\n%s\n\n    strata %s %s\n", command->name, command->summary, command->name,
               command->synopsis);
        print_table(own_groups(command));
    }
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        print_section(&sections[i]);
    return true;
}

const struct command command_reference = {
    .name = "reference",
    .synopsis = "> docs/options.md",
    .summary = "Print every command and option, as Markdown.",
    .run = print_reference,
};
