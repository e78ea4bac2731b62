/* A parsed template. */
#pragma once

#include "chat/jinja/operators.h"

enum node_kind {
    /* Expressions */
    NODE_LITERAL,     /* value */
    NODE_VARIABLE,    /* name */
    NODE_LIST,        /* [items] */
    NODE_TUPLE,       /* (items) */
    NODE_DICT,        /* {items}, keys and values in turn */
    NODE_NOT,         /* not left */
    NODE_BINARY,      /* left operation right */
    NODE_CONDITIONAL, /* left if condition else right, which may be absent */
    NODE_SLICE,       /* left[items], always three */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left | name(items) */
    NODE_TEST,        /* left is name(items) */
    NODE_KEYWORD,     /* name=right among a call's items; among a macro's, right may be absent */
    NODE_CAPTURE,     /* the text that body writes */
    /* Statements */
    NODE_OUTPUT, /* {{ right }} */
    NODE_IF,     /* if condition: body, else: otherwise */
    NODE_FOR,    /* for left in right if condition: body, else: otherwise */
    NODE_SET,    /* left = right */
    NODE_MACRO,  /* name(items): body */
    NODE_BREAK,
    NODE_CONTINUE,
};

struct node {
    enum node_kind kind;
    int line;
    enum operation operation;
    struct text name;
    struct value value;
    struct node *left, *right, *condition;
    struct node *items, *body, *otherwise; /* chains, linked by `next` */
    struct node *next;
};
