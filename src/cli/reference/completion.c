/* Completion for three shells. What may follow an option is read from the name of its value, as in FILE|auto|off. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/reference/formats.h"

struct candidates {
    char words[64]; /* separated by spaces */
    bool files, folders;
};

static struct candidates candidates_of(const char *value, enum option_kind kind)
{
    struct candidates found = {.files = strstr(value, "FILE") || strstr(value, "MODEL"),
                               .folders = strstr(value, "FOLDER") != NULL};
    for (const char *word = kind == OPTION_DEVICES ? "auto|cpu|cuda" : value; *word;) {
        const size_t length = strcspn(word, "|"), used = strlen(found.words);
        if (kind == OPTION_CHOICE || islower((unsigned char)*word))
            snprintf(found.words + used, sizeof found.words - used, "%s%.*s", used ? " " : "", (int)length, word);
        word += length + (word[length] == '|');
    }
    return found;
}

static bool takes_folder(const struct command *command)
{
    return command->operand && candidates_of(command->operand, OPTION_NAME).folders;
}

static bool accepts(const struct command *command, const struct option_row *row)
{
    return row->group & (command->groups | OPTIONS_GENERAL);
}

/* The first sentence, for use within single quotes. Each character of `special` gets a backslash. */
static void print_summary(const char *text, const char *special)
{
    for (; *text && !(text[0] == '.' && (text[1] == ' ' || !text[1])); text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_bash_command(const struct command *command)
{
    printf("    %s)\n        case $previous in\n", command->name);
    for (const struct option_row *row = option_table; row->name; row++) {
        if (!accepts(command, row) || !row->value)
            continue;
        const struct candidates found = candidates_of(row->value, row->kind);
        printf("        --%s", row->name);
        if (row->letter)
            printf(" | -%c", row->letter);
        printf(") words='%s'%s ;;\n", found.words, found.files ? " paths=(-f)" : found.folders ? " paths=(-d)" : "");
    }
    fputs("        *) words='", stdout);
    for (const struct option_row *row = option_table; row->name; row++)
        if (accepts(command, row))
            printf(" --%s", row->name);
    printf("'%s ;;\n        esac\n        ;;\n", takes_folder(command) ? " paths=(-d)" : "");
}

void reference_print_bash(void)
{
    fputs("# Completion for strata, from: strata reference --format bash\n"
          "_strata() {\n"
          "    local current=$2 previous=$3 command=${COMP_WORDS[1]} words='' paths=()\n"
          "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
          "    ((COMP_CWORD > 1)) || command=help\n"
          "    case $command in\n"
          "    help) words='--help --version",
          stdout);
    for (const struct command *const *command = commands; *command; command++)
        printf(" %s", (*command)->name);
    puts("' ;;");
    for (const struct command *const *command = commands; *command; command++)
        print_bash_command(*command);
    puts("    esac\n"
         "    mapfile -t COMPREPLY < <(compgen \"${paths[@]}\" -W \"$words\" -- \"$current\")\n"
         "}\n"
         "complete -o filenames -F _strata strata");
}

static void print_zsh_option(const struct option_row *row, const char *flag)
{
    const bool repeats = row->kind == OPTION_LIST || row->kind == OPTION_RANGE;
    printf(" \\\n        '%s%s%s[", repeats ? "*" : "", flag, row->value && flag[1] == '-' ? "=" : "");
    print_summary(row->help, "[]\\");
    putchar(']');
    if (row->value) {
        const struct candidates found = candidates_of(row->value, row->kind);
        printf(":%s:", row->name);
        if (found.files && found.words[0])
            printf("{compadd %s; _files}", found.words);
        else if (found.words[0])
            printf("(%s)", found.words);
        else
            fputs(found.files ? "_files" : found.folders ? "_files -/" : " ", stdout);
    }
    putchar('\'');
}

static void print_zsh_command(const struct command *command)
{
    printf("%s)\n    _arguments", command->name);
    for (const struct option_row *row = option_table; row->name; row++) {
        if (!accepts(command, row))
            continue;
        char flag[64];
        snprintf(flag, sizeof flag, "--%s", row->name);
        print_zsh_option(row, flag);
        if (row->letter)
            print_zsh_option(row, (char[]){'-', row->letter, '\0'});
    }
    printf("%s\n    ;;\n", takes_folder(command) ? " ':folder:_files -/'" : "");
}

void reference_print_zsh(void)
{
    puts("#compdef strata\n# From: strata reference --format zsh\nif ((CURRENT == 2)); then\n    local -a "
         "subcommands=(");
    for (const struct command *const *command = commands; *command; command++) {
        printf("        '%s:", (*command)->name);
        print_summary((*command)->summary, "");
        puts("'");
    }
    puts("    )\n    _describe command subcommands\n    return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in");
    for (const struct command *const *command = commands; *command; command++)
        print_zsh_command(*command);
    puts("esac");
}

static void print_fish_option(const struct option_row *row)
{
    fputs("complete -c strata -n '__fish_seen_subcommand_from", stdout);
    for (const struct command *const *command = commands; *command; command++)
        if (accepts(*command, row))
            printf(" %s", (*command)->name);
    printf("' -l %s", row->name);
    if (row->letter)
        printf(" -s %c", row->letter);
    if (row->value) {
        const struct candidates found = candidates_of(row->value, row->kind);
        printf(" %s -a '%s'", found.files || found.folders ? "-rF" : "-x", found.words);
    }
    fputs(" -d '", stdout);
    print_summary(row->help, "\\");
    puts("'");
}

void reference_print_fish(void)
{
    puts("# Completion for strata, from: strata reference --format fish\ncomplete -c strata -f");
    for (const struct command *const *command = commands; *command; command++) {
        printf("complete -c strata -n __fish_use_subcommand -a %s -d '", (*command)->name);
        print_summary((*command)->summary, "\\");
        puts("'");
        if (takes_folder(*command))
            printf("complete -c strata -n '__fish_seen_subcommand_from %s' -F\n", (*command)->name);
    }
    for (const struct option_row *row = option_table; row->name; row++)
        print_fish_option(row);
}
