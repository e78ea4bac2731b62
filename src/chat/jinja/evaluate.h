/* Walks a parsed template: expressions in evaluate.c, statements in execute.c. */
#pragma once

#include "chat/jinja/syntax.h"

/* The template has one, and so has each call of a macro, each captured body and each pass of a loop. */
struct scope {
    struct items variables;
    struct scope *parent;
};

struct scope *jinja_new_scope(struct run *run, struct scope *parent);
struct value jinja_evaluate(struct run *run, struct scope *scope, const struct node *node);

/* Runs a chain of statements and returns what they write. */
struct text jinja_capture(struct run *run, struct scope *scope, const struct node *body);
