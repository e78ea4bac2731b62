/* What a user needs once the server is ready. */
#pragma once

#include "options/options.h"

/* Prints the page's address and, for each coding agent, a command that starts it on this server. No key is shown.
 * `url` is a listener's, whose numeric address needs no escapes within a string of TOML or JSON. */
void connect_print_lines(const struct options *options, const char *url, int context);
