/* Each prints the tables of commands and options on standard output. */
#pragma once

void reference_print_markdown(void);
void reference_print_man(void);

void reference_print_bash(void);
void reference_print_zsh(void);
void reference_print_fish(void);
