#include <stdio.h>

#include "cli/reference/formats.h"
#include "cli/reference/wording.h"

/* roff would make hyphens of minus signs and curl quotes, and then neither could be copied to a shell. */
static void print_line(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    for (; *text; text++) {
        const char *escape = *text == '-'    ? "\\-"
                             : *text == '\'' ? "\\(aq"
                             : *text == '~'  ? "\\(ti"
                             : *text == '\\' ? "\\e"
                                             : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    puts(after);
}

static void print_rows(unsigned groups)
{
    for (const struct option_row *row = option_table; row->name; row++) {
        if (row->group & groups) {
            const struct row_text text = wording_of_row(row);
            print_line(".TP\n\\fB", text.flags, "\\fR");
            print_line("", text.help, "");
        }
    }
}

static void print_commands(void)
{
    puts(".SH COMMANDS");
    for (const struct command *const *entry = commands; *entry; entry++) {
        const struct command *command = *entry;
        printf(".SS strata %s ", command->name);
        print_line("", command->synopsis, "");
        print_line("", command->summary, "");
        print_rows(wording_own_groups(command));
    }
}

static void print_sections(void)
{
    puts(".SH OPTIONS");
    for (const struct section *section = wording_sections; section->title; section++) {
        print_line(".SS ", section->title, "");
        const char *before = "For ";
        for (const struct command *const *command = commands; *command; command++) {
            if ((*command)->groups & section->group) {
                printf("%s\\fB%s\\fR", before, (*command)->name);
                before = ", ";
            }
        }
        if (section->group != OPTIONS_GENERAL)
            puts(".");
        print_rows(section->group);
    }
}

static void print_variables(void)
{
    puts(".SH ENVIRONMENT");
    for (const struct option_row *row = option_table; row->name; row++) {
        if (row->variable) {
            printf(".TP\n\\fB%s%s%s\\fR\n", row->variable, row->synonym ? ", " : "", row->synonym ? row->synonym : "");
            print_line("The same as \\fB\\-\\-", row->name, "\\fR.");
        }
    }
    puts(".TP\n\\fBHF_TOKEN, HF_HOME, HF_ENDPOINT\\fR\nFor downloads, as in the tools of Hugging Face.");
}

void reference_print_man(void)
{
    puts(".TH STRATA 1 \"\" \"Strata " STRATA_VERSION "\"\n.nh\n.ad l\n"
         ".SH NAME\nstrata \\- run huge mixture-of-experts language models on an ordinary PC\n"
         ".SH SYNOPSIS\n\\fBstrata\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...]\n.br\n\\fBstrata \\-\\-version\\fR\n"
         ".SH DESCRIPTION\n" WORDING_PURPOSE "\n"
         "\\fBstrata doctor\\fR names a model that fits the machine, and the command that serves it.\n.PP\n"
         "An option is written \\fB\\-\\-name value\\fR or \\fB\\-\\-name=value\\fR, and overrides its environment "
         "variable.\n"
         "Results go to standard output, and messages to standard error.");
    print_commands();
    print_sections();
    print_variables();
    puts(".SH EXIT STATUS\n0, 1 for a failure, or 2 for a wrong call.\n"
         "Work that is cut short ends with 130 after Ctrl-C, and 143 after SIGTERM.\n"
         ".SH SEE ALSO\nThe manual, in \\fIshare/doc/strata\\fR of the installation.");
}
