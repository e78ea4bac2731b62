/* The functions, methods, filters and tests that a template can call. To add one, add a row to its table. */
#pragma once

#include "chat/jinja/value.h"

struct call {
    struct run *run;
    struct value self; /* a method's owner, or the subject of a filter or test */
    struct list arguments;
    struct items keywords;
};

/* Tables end with a NULL name. */
struct builtin {
    const char *name;
    struct value (*call)(const struct call *call);
};

extern const struct builtin jinja_globals[], jinja_dict_methods[];          /* functions.c */
extern const struct builtin jinja_string_methods[], jinja_string_filters[]; /* strings.c */
extern const struct builtin jinja_sequence_filters[];                       /* sequences.c */

/* A builtin with its owner, or a macro with the scope that defined it. */
struct function {
    const struct builtin *builtin;
    struct value self;
    const struct node *macro;
    struct scope *scope;
};

struct value jinja_function(struct run *run, struct function function);

/* NULL if the table lacks the name. */
const struct builtin *jinja_find_builtin(const struct builtin *table, struct text name);

/* The builtin as a value; undefined if the table lacks the name. */
struct value jinja_bind(struct run *run, const struct builtin *table, struct text name, struct value self);

/* The argument at this position or with this keyword; NULL or `absent` if the call has neither. */
const struct value *jinja_given(const struct call *call, size_t position, struct text keyword);
struct value jinja_argument(const struct call *call, size_t position, const char *keyword, struct value absent);

/* As jinja_argument: undefined if absent, and false if absent. */
struct value jinja_required(const struct call *call, size_t position, const char *keyword);
bool jinja_flag(const struct call *call, size_t position, const char *keyword);

struct value jinja_filter(const struct call *call, struct text name);
bool jinja_test(const struct call *call, struct text name);

struct value jinja_join(struct run *run, struct list values, struct text separator);
struct text jinja_lower(struct run *run, struct text text);

/* An indentation given as a string, or as a number of spaces. */
struct text jinja_indentation(struct run *run, struct value width);
