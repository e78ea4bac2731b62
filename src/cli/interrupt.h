/* A signal as a request to stop, for commands that can end tidily. */
#pragma once

#include <stdatomic.h>

extern atomic_bool interrupt_received;

/* From now on the signal sets interrupt_received, and a second one ends the process. */
void interrupt_catch(int signal_number);

/* If a signal was caught, ends the process with the status by which a shell tells of that signal. */
void interrupt_exit_if_received(void);
