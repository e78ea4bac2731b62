/* A template's values, which behave as Python's do. Only a namespace changes once it is built. */
#pragma once

#include "chat/jinja/text.h"

enum value_kind {
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_FUNCTION,
};

struct value {
    enum value_kind kind;
    union {
        int64_t integer; /* a bool's too */
        double real;
        struct text text;    /* of an undefined value: the name that was missing */
        struct items *items; /* of a list, tuple, dict or namespace */
        const struct loop *loop;
        const struct function *function;
    };
};

/* Start from {0}. */
struct list {
    struct value *at;
    size_t count, capacity;
};

struct items {
    struct list keys; /* empty in a list or tuple */
    struct list values;
};

struct loop {
    struct list values;
    size_t index;
};

static inline struct value undefined_value(struct text name)
{
    return (struct value){VALUE_UNDEFINED, .text = name};
}

static inline struct value none_value(void)
{
    return (struct value){.kind = VALUE_NONE};
}

static inline struct value bool_value(bool truth)
{
    return (struct value){VALUE_BOOL, .integer = truth};
}

static inline struct value integer_value(int64_t integer)
{
    return (struct value){VALUE_INTEGER, .integer = integer};
}

static inline struct value real_value(double real)
{
    return (struct value){VALUE_REAL, .real = real};
}

static inline struct value string_value(struct text text)
{
    return (struct value){VALUE_STRING, .text = text};
}

static inline bool is_whole(struct value value)
{
    return value.kind == VALUE_BOOL || value.kind == VALUE_INTEGER;
}

static inline bool is_number(struct value value)
{
    return is_whole(value) || value.kind == VALUE_REAL;
}

static inline bool is_list(struct value value)
{
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

/* An empty list, tuple, dict or namespace. */
struct value jinja_container(struct run *run, enum value_kind kind);
struct value jinja_list(struct run *run, struct list values);
void jinja_push(struct run *run, struct list *list, struct value value);

/* NULL if the key is absent. */
struct value *jinja_lookup(struct run *run, const struct items *items, struct value key);
void jinja_store(struct run *run, struct items *items, struct value key, struct value value);

/* Fails with "expected WANTED, but ...". */
_Noreturn void jinja_mismatch(struct run *run, const char *wanted, struct value value);

/* Each fails on a value of another kind. */
int64_t jinja_as_integer(struct run *run, struct value value);
double jinja_as_real(struct run *run, struct value value);
struct text jinja_as_text(struct run *run, struct value value);

/* What a loop visits: a list's elements, a dict's keys, a string's characters, or nothing if undefined. */
struct list jinja_elements(struct run *run, struct value value);

/* A dict's (key, value) tuples. */
struct list jinja_pairs(struct run *run, struct value dict);

bool jinja_truth(struct value value);
bool jinja_equal(struct run *run, struct value a, struct value b);
bool jinja_less(struct run *run, struct value a, struct value b);

/* A copy of `values` in the order of `keys`, one for each. Equal keys keep their order. */
struct list jinja_sort(struct run *run, struct list values, struct list keys, bool descending);
