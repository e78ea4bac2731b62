/* A descriptor by which one thread wakes another that polls it among sockets. */
#pragma once

/* -1 on failure. */
int wakeup_open(void);
void wakeup_close(int wakeup);

/* It is readable from wakeup_raise until wakeup_clear. Neither waits. */
void wakeup_raise(int wakeup);
void wakeup_clear(int wakeup);
