/* Recursive descent over the lexemes: statements in parse_statement.c, expressions in parse_expression.c. */
#pragma once

#include "chat/jinja/lexer.h"
#include "chat/jinja/syntax.h"

/* The template's chain of statements. */
struct node *jinja_parse(struct run *run, struct text source);

struct parser {
    struct run *run;
    const struct lexeme *at;
    int loops; /* around the present statement, within its macro */
};

struct node *jinja_parse_expression(struct parser *parser);

/* An expression that stops before an inline `if`. */
struct node *jinja_parse_unconditional(struct parser *parser);

/* An expression that stops before any operator or filter. */
struct node *jinja_parse_operand(struct parser *parser);

/* One `element`, or a tuple of them without brackets. */
struct node *jinja_parse_tuple(struct parser *parser, struct node *(*element)(struct parser *));

/* `subject | name(...) | ...`, from the first name on. */
struct node *jinja_parse_filters(struct parser *parser, struct node *subject);

/* A chain of `element`s with commas between them, up to and including `closer`. */
struct node *jinja_parse_items(struct parser *parser, struct node *(*element)(struct parser *), const char *closer);

static inline bool spells(const struct lexeme *lexeme, const char *spelling)
{
    return lexeme->kind != LEXEME_TEXT && text_is(lexeme->spelling, spelling);
}

static inline const struct lexeme *next_lexeme(struct parser *parser)
{
    const struct lexeme *lexeme = parser->at;
    parser->run->line = lexeme->line;
    parser->at = lexeme->next;
    return lexeme;
}

static inline bool accept_lexeme(struct parser *parser, const char *spelling)
{
    return spells(parser->at, spelling) && next_lexeme(parser);
}

static inline void expect_lexeme(struct parser *parser, const char *spelling)
{
    const struct lexeme *lexeme = next_lexeme(parser);
    if (!spells(lexeme, spelling))
        jinja_fail(parser->run, "expected '%s', but found '%.*s'", spelling, TEXT_ARGUMENTS(lexeme->spelling));
}

static inline struct text expect_name(struct parser *parser)
{
    const struct lexeme *lexeme = next_lexeme(parser);
    if (lexeme->kind != LEXEME_NAME)
        jinja_fail(parser->run, "expected a name, but found '%.*s'", TEXT_ARGUMENTS(lexeme->spelling));
    return lexeme->spelling;
}

/* On the line of the last lexeme read. */
static inline struct node *new_node(struct parser *parser, enum node_kind kind, struct node *left)
{
    struct node *node = jinja_allocate(parser->run, 1, sizeof *node);
    *node = (struct node){.kind = kind, .line = parser->run->line, .left = left};
    return node;
}
