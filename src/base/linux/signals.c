#include "base/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static _Atomic(signal_handler *) current_handler;

static void forward(int signal_number, siginfo_t *info, void *context)
{
    (void)context;
    atomic_load (&current_handler)(signal_number, info->si_code == SI_KERNEL);
}

void signals_catch_once(int signal_number, signal_handler *handler)
{
    const struct sigaction action = {.sa_sigaction = forward, .sa_flags = SA_SIGINFO | SA_RESTART | SA_RESETHAND};
    atomic_store(&current_handler, handler);
    sigaction(signal_number, &action, NULL);
}

void signals_ignore_for_writes(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}
