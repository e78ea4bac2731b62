/* Equality as JSON Schema defines it. */
#pragma once

#include <jansson.h>

#include "chat/constraint/region.h"

/* As json_equal, but 1 equals 1.0. */
bool values_equal(struct region *region, const json_t *a, const json_t *b);
