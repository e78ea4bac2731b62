#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/reference/wording.h"

#define LINE_WIDTH 100
#define HELP_COLUMN 30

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
            const struct row_text text = wording_of_row(row);
            print_wrapped(text.help, printf("  %s%s", row->letter ? "" : "    ", text.flags));
        }
    }
}

void help_print_overview(void)
{
    puts(WORDING_PURPOSE "\n\nUsage: strata COMMAND [OPTION...]\n       strata --version\n\nCommands:");
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-11s%s\n", (*command)->name, (*command)->summary);
    puts("\n'strata COMMAND --help' lists a command's options.");
}

void help_print_command(const struct command *command)
{
    printf("%s\n\nUsage: strata %s %s\n", command->summary, command->name, command->synopsis);
    print_rows("Options", wording_own_groups(command));
    for (const struct section *section = wording_sections; section->title; section++)
        print_rows(section->title, (command->groups | OPTIONS_GENERAL) & section->group);
}
