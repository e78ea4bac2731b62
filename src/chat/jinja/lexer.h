/* Cuts a template into lexemes, and applies its white space rules: `-` and `+`, trim_blocks and lstrip_blocks. */
#pragma once

#include "chat/jinja/value.h"

enum lexeme_kind {
    LEXEME_TEXT,    /* outside the tags */
    LEXEME_LITERAL, /* a string or a number */
    LEXEME_NAME,    /* keywords too */
    LEXEME_SYMBOL,  /* an operator, a bracket, or one of {{ }} {% %} */
    LEXEME_END,
};

struct lexeme {
    enum lexeme_kind kind;
    int line;
    struct text spelling;
    struct value literal;
    const struct lexeme *next; /* the end follows itself */
};

const struct lexeme *jinja_lex(struct run *run, struct text source);
