/* Sleeping until a word in memory changes. */
#pragma once

#include <stdatomic.h>

/* Sleeps if the word still holds `seen`. It may return for no reason. */
void futex_wait(atomic_uint *word, unsigned seen);
void futex_wake_all(atomic_uint *word);
