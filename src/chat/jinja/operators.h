/* What the binary operators, dots and brackets do to values. */
#pragma once

#include "chat/jinja/value.h"

enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_REMAINDER,
    OPERATION_POWER,
    OPERATION_CONCATENATE,
    OPERATION_EQUAL,
    OPERATION_UNEQUAL,
    OPERATION_LESS,
    OPERATION_LESS_OR_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_OR_EQUAL,
    OPERATION_IN,
    OPERATION_ATTRIBUTE, /* a.b */
    OPERATION_ITEM,      /* a[b] */
    OPERATION_AND,
    OPERATION_OR,
};

struct value jinja_operate(struct run *run, enum operation operation, struct value a, struct value b);
