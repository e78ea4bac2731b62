/* Monotonic time. */
#pragma once

#include <time.h>

double clock_seconds(void);
struct timespec clock_timespec(double seconds);
void clock_sleep(double seconds);

/* Sleeps most of the way and spins the rest, for deadlines finer than the scheduler keeps. */
void clock_wait_until(double deadline);
