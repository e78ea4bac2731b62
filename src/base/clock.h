/* Monotonic time. */
#pragma once

double clock_seconds(void);
void clock_sleep(double seconds);

/* Sleeps most of the way and spins the rest, for deadlines finer than the scheduler keeps. */
void clock_wait_until(double deadline);
