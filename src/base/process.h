/* This process and its environment. */
#pragma once

#include "base/path.h"

int process_id(void);

/* The program's own file. Empty if the system does not tell. */
struct path process_program(void);

/* The home folder of the process's user, or NULL. */
const char *process_home(void);

/* Sets an environment variable, for a library that is yet to be loaded. */
void process_set_variable(const char *name, const char *value);
