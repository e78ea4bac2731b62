#include "base/random.h"

#include <sys/random.h>

bool random_bytes(void *bytes, size_t length)
{
    return getentropy(bytes, length) == 0;
}
