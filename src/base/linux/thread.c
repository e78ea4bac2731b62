#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <string.h>

#include "base/numbers.h"

bool thread_start(struct thread *thread, const char *name, void *(*function)(void *), void *argument, struct error *err)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int cause = pthread_create(&thread->handle, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return error_set(err, ERROR_MEMORY, "cannot start a thread: %s; ask for fewer with --threads", strerror(cause));
    pthread_setname_np(thread->handle, name);
    return true;
}

void thread_join(struct thread *thread)
{
    pthread_join(thread->handle, NULL);
}

void thread_once(struct once *once, void (*function)(void))
{
    pthread_once(&once->state, function);
}

void thread_yield(void)
{
    sched_yield();
}
