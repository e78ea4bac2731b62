#include "base/clock.h"

#include "base/linux/timespec.h"

#define SLEEP_SLACK_SECONDS 200e-6

double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void clock_sleep(double seconds)
{
    const struct timespec span = timespec_of(seconds);
    nanosleep(&span, NULL);
}

void clock_wait_until(double deadline)
{
    for (double left; (left = deadline - clock_seconds()) > 0;)
        if (left > SLEEP_SLACK_SECONDS)
            clock_sleep(left - SLEEP_SLACK_SECONDS);
}
