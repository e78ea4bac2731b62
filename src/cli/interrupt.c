#include "cli/interrupt.h"

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/signals.h"

#define EXIT_SIGNALLED 128

atomic_bool interrupt_received;
static atomic_int caught;
static atomic_bool typed;

static void note_signal(int signal_number, bool was_typed)
{
    atomic_store(&caught, signal_number);
    atomic_store(&typed, was_typed);
    atomic_store(&interrupt_received, true);
}

void interrupt_catch(int signal_number)
{
    signals_catch_once(signal_number, note_signal);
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
