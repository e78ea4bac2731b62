/* Whether this process is getting any work done, for a watchdog that must tell a long step from one that hangs. */
#pragma once

#include <stdbool.h>

/* Cheap enough for every task of every thread. */
void activity_note(void);

/* Whether anything was noted since the last call. */
bool activity_take(void);
