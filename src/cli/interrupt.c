#include "cli/interrupt.h"

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

#define EXIT_SIGNALLED 128

atomic_bool interrupt_received;
static atomic_int caught;
static atomic_bool typed;

static void note_signal(int signal_number, siginfo_t *info, void *context)
{
    (void)context;
    atomic_store(&caught, signal_number);
    atomic_store(&typed, info->si_code == SI_KERNEL);
    atomic_store(&interrupt_received, true);
}

void interrupt_catch(int signal_number)
{
    const struct sigaction action = {.sa_sigaction = note_signal, .sa_flags = SA_SIGINFO | SA_RESTART | SA_RESETHAND};
    sigaction(signal_number, &action, NULL);
}

void interrupt_exit_if_received(void)
{
    if (!atomic_load(&interrupt_received))
        return;
    /* A shell gets the terminal's Ctrl-C too, and leaves its loop or script only if the program has died of it. */
    if (atomic_load(&typed))
        raise(atomic_load(&caught));
    exit(EXIT_SIGNALLED + atomic_load(&caught));
}
