#include "cli/interrupt.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

atomic_bool interrupt_received;

static void note_signal(int signal_number)
{
    (void)signal_number;
    atomic_store(&interrupt_received, true);
}

void interrupt_catch(int signal_number)
{
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(signal_number, &action, NULL);
}
