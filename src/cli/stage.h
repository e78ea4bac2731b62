/* The ways in which a command becomes a stage for another process. */
#pragma once

#include "cli/command.h"

/* `strata serve --stage-server`. It ends at SIGINT or SIGTERM. */
bool stage_command_run(const struct options *options, struct error *err);

/* With --mpi: rank 0 runs the command, and the others serve it as stages. */
bool stage_command_run_ranks(const struct command *command, struct options *options, struct error *err);
