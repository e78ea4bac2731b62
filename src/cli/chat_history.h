/* The messages that were typed in `strata chat`, and the file that keeps them in libedit's format. A file that holds
 * anything else is left alone, and the chat goes on without one. */
#pragma once

#include <histedit.h>

#include "base/disk.h"

struct chat_history {
    History *messages;
    struct path file; /* empty for none */
};

/* `option` is the value of --history. Fails only for want of memory. */
bool chat_history_open(struct chat_history *kept, const char *option);

/* Accepts a zeroed struct. */
void chat_history_close(struct chat_history *kept);

void chat_history_add(struct chat_history *kept, const char *message);
