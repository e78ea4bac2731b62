/* The user's terminal. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

bool is_terminal(FILE *stream);

/* Has the C library read and write wide characters as UTF-8, in the user's locale if that one does. */
void terminal_use_utf8(void);
