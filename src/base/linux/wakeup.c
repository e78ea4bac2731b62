#include "base/wakeup.h"

#include <sys/eventfd.h>
#include <unistd.h>

int wakeup_open(void)
{
    return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

void wakeup_close(int wakeup)
{
    close(wakeup);
}

void wakeup_raise(int wakeup)
{
    eventfd_write(wakeup, 1);
}

void wakeup_clear(int wakeup)
{
    eventfd_read(wakeup, &(eventfd_t){0});
}
