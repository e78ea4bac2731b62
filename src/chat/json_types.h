/* Sets of the types that a JSON schema tells apart. */
#pragma once

#include <jansson.h>

enum json_types {
    TYPE_NULL = 1 << 0,
    TYPE_BOOLEAN = 1 << 1,
    TYPE_INTEGER = 1 << 2,
    TYPE_FRACTION = 1 << 3,
    TYPE_STRING = 1 << 4,
    TYPE_ARRAY = 1 << 5,
    TYPE_OBJECT = 1 << 6,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = (1 << 7) - 1,
};

/* The six kinds of JSON value. Whole numbers and fractions are one kind. */
extern const unsigned json_kinds[6];

/* 0 for anything but the name of a type. */
unsigned types_named(const json_t *name);

unsigned type_of_value(const json_t *value);
