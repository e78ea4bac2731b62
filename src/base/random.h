/* Random numbers from the system, good enough for keys. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* At most 256 bytes. errno has the cause of a failure. */
bool random_bytes(void *bytes, size_t length);
