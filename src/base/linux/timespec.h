/* Seconds as POSIX takes them. */
#pragma once

#include <time.h>

static inline struct timespec timespec_of(double seconds)
{
    const time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}
