/* Jansson reports a lack of memory as bad syntax, or leaves a member out. This tells when it has lacked any. */
#pragma once

#include <stdbool.h>

/* Before there are threads. */
void shortage_watch(void);

/* For code around Jansson, whose failure would look the same. */
void shortage_note(bool lacked);

/* Whether memory has been denied on this thread since the last call. */
bool shortage_take(void);
