/* The target of a schema's $ref within its own document. */
#pragma once

#include <jansson.h>

/* `pointer` is as in "#/$defs/a%20b/anyOf/0", and is spoilt. NULL if it leads nowhere, or to another document. */
const json_t *json_pointer_follow(const json_t *root, char *pointer);
