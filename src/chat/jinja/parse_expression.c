#include "chat/jinja/parser.h"

#include "base/numbers.h"

/* From the loosest to the tightest. All associate to the left, as in Jinja, even the power. */
enum level {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARE,
    LEVEL_SUM,
    LEVEL_TILDE,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY
};

static const struct infix {
    const char *spelling;
    enum level level;
    enum operation operation;
} infixes[] = {
    {"or", LEVEL_OR, OPERATION_OR},
    {"and", LEVEL_AND, OPERATION_AND},
    {"==", LEVEL_COMPARE, OPERATION_EQUAL},
    {"!=", LEVEL_COMPARE, OPERATION_UNEQUAL},
    {"<", LEVEL_COMPARE, OPERATION_LESS},
    {"<=", LEVEL_COMPARE, OPERATION_LESS_OR_EQUAL},
    {">", LEVEL_COMPARE, OPERATION_GREATER},
    {">=", LEVEL_COMPARE, OPERATION_GREATER_OR_EQUAL},
    {"in", LEVEL_COMPARE, OPERATION_IN},
    {"+", LEVEL_SUM, OPERATION_ADD},
    {"-", LEVEL_SUM, OPERATION_SUBTRACT},
    {"~", LEVEL_TILDE, OPERATION_CONCATENATE},
    {"*", LEVEL_PRODUCT, OPERATION_MULTIPLY},
    {"/", LEVEL_PRODUCT, OPERATION_DIVIDE},
    {"//", LEVEL_PRODUCT, OPERATION_FLOOR_DIVIDE},
    {"%", LEVEL_PRODUCT, OPERATION_REMAINDER},
    {"**", LEVEL_POWER, OPERATION_POWER},
};

static struct node *literal(struct parser *parser, struct value value)
{
    struct node *node = new_node(parser, NODE_LITERAL, NULL);
    node->value = value;
    return node;
}

static struct node *binary(struct parser *parser, enum operation operation, struct node *left, struct node *right)
{
    struct node *node = new_node(parser, NODE_BINARY, left);
    node->operation = operation;
    node->right = right;
    return node;
}

struct node *jinja_parse_items(struct parser *parser, struct node *(*element)(struct parser *), const char *closer)
{
    struct node *first = NULL, **tail = &first;
    while (!spells(parser->at, closer)) {
        for (*tail = element(parser); *tail;)
            tail = &(*tail)->next;
        if (!accept_lexeme(parser, ","))
            break;
    }
    expect_lexeme(parser, closer);
    return first;
}

struct node *jinja_parse_tuple(struct parser *parser, struct node *(*element)(struct parser *))
{
    struct node *last = element(parser);
    if (!spells(parser->at, ","))
        return last;
    struct node *tuple = new_node(parser, NODE_TUPLE, NULL);
    tuple->items = last;
    while (accept_lexeme(parser, ",") && !spells(parser->at, ")")) {
        last->next = element(parser);
        last = last->next;
    }
    return tuple;
}

static struct node *parse_entry(struct parser *parser)
{
    struct node *key = jinja_parse_expression(parser);
    expect_lexeme(parser, ":");
    key->next = jinja_parse_expression(parser);
    return key;
}

static struct node *parse_argument(struct parser *parser)
{
    if (!spells(parser->at->next, "="))
        return jinja_parse_expression(parser);
    struct node *keyword = new_node(parser, NODE_KEYWORD, NULL);
    keyword->name = expect_name(parser);
    expect_lexeme(parser, "=");
    keyword->right = jinja_parse_expression(parser);
    return keyword;
}

/* Strings that follow one another are one. */
static struct node *parse_literal(struct parser *parser)
{
    struct value value = next_lexeme(parser)->literal;
    while (value.kind == VALUE_STRING && parser->at->literal.kind == VALUE_STRING)
        value.text = jinja_concatenate(parser->run, value.text, next_lexeme(parser)->literal.text);
    return literal(parser, value);
}

static struct node *parse_name(struct parser *parser)
{
    const struct text name = expect_name(parser);
    if (text_is(name, "true") || text_is(name, "True"))
        return literal(parser, bool_value(true));
    if (text_is(name, "false") || text_is(name, "False"))
        return literal(parser, bool_value(false));
    if (text_is(name, "none") || text_is(name, "None"))
        return literal(parser, none_value());
    struct node *variable = new_node(parser, NODE_VARIABLE, NULL);
    variable->name = name;
    return variable;
}

static struct node *parse_primary(struct parser *parser)
{
    if (parser->at->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    if (parser->at->kind == LEXEME_NAME)
        return parse_name(parser);
    const struct lexeme *opener = next_lexeme(parser);
    struct node *node;
    if (spells(opener, "(")) {
        node = spells(parser->at, ")") ? new_node(parser, NODE_TUPLE, NULL)
                                       : jinja_parse_tuple(parser, jinja_parse_expression);
        expect_lexeme(parser, ")");
    } else if (spells(opener, "[")) {
        node = new_node(parser, NODE_LIST, NULL);
        node->items = jinja_parse_items(parser, jinja_parse_expression, "]");
    } else if (spells(opener, "{")) {
        node = new_node(parser, NODE_DICT, NULL);
        node->items = jinja_parse_items(parser, parse_entry, "}");
    } else {
        jinja_fail(parser->run, "expected an expression, but found '%.*s'", TEXT_ARGUMENTS(opener->spelling));
    }
    return node;
}

static struct node *parse_bound(struct parser *parser)
{
    const bool absent = spells(parser->at, ":") || spells(parser->at, "]");
    return absent ? literal(parser, none_value()) : jinja_parse_expression(parser);
}

static struct node *parse_subscript(struct parser *parser, struct node *owner)
{
    struct node *start = parse_bound(parser), *node;
    if (accept_lexeme(parser, ":")) {
        node = new_node(parser, NODE_SLICE, owner);
        node->items = start;
        start->next = parse_bound(parser);
        start->next->next = accept_lexeme(parser, ":") ? parse_bound(parser) : literal(parser, none_value());
    } else {
        node = binary(parser, OPERATION_ITEM, owner, start);
    }
    expect_lexeme(parser, "]");
    return node;
}

static struct node *parse_attribute(struct parser *parser, struct node *owner)
{
    const bool is_index = parser->at->literal.kind == VALUE_INTEGER;
    const struct value name = is_index ? next_lexeme(parser)->literal : string_value(expect_name(parser));
    return binary(parser, OPERATION_ATTRIBUTE, owner, literal(parser, name));
}

struct node *jinja_parse_operand(struct parser *parser)
{
    for (struct node *node = parse_primary(parser);;) {
        if (accept_lexeme(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (accept_lexeme(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (accept_lexeme(parser, "(")) {
            node = new_node(parser, NODE_CALL, node);
            node->items = jinja_parse_items(parser, parse_argument, ")");
        } else {
            return node;
        }
    }
}

struct node *jinja_parse_filters(struct parser *parser, struct node *subject)
{
    do {
        subject = new_node(parser, NODE_FILTER, subject);
        subject->name = expect_name(parser);
        if (accept_lexeme(parser, "("))
            subject->items = jinja_parse_items(parser, parse_argument, ")");
    } while (accept_lexeme(parser, "|"));
    return subject;
}

/* A test may have one argument without brackets, as in `x is divisibleby 3`. */
static bool begins_test_argument(const struct lexeme *lexeme)
{
    if (lexeme->kind == LEXEME_NAME)
        return !spells(lexeme, "and") && !spells(lexeme, "or") && !spells(lexeme, "else") && !spells(lexeme, "if");
    return lexeme->kind == LEXEME_LITERAL || spells(lexeme, "[") || spells(lexeme, "{");
}

static struct node *parse_test(struct parser *parser, struct node *subject)
{
    const bool negated = accept_lexeme(parser, "not");
    struct node *test = new_node(parser, NODE_TEST, subject);
    test->name = expect_name(parser);
    if (accept_lexeme(parser, "("))
        test->items = jinja_parse_items(parser, parse_argument, ")");
    else if (begins_test_argument(parser->at))
        test->items = jinja_parse_operand(parser);
    return negated ? new_node(parser, NODE_NOT, test) : test;
}

static struct node *parse_signed(struct parser *parser)
{
    if (!spells(parser->at, "-") && !spells(parser->at, "+"))
        return jinja_parse_operand(parser);
    const enum operation operation = spells(next_lexeme(parser), "-") ? OPERATION_SUBTRACT : OPERATION_ADD;
    return binary(parser, operation, literal(parser, integer_value(0)), jinja_parse_operand(parser));
}

static struct node *parse_unary(struct parser *parser)
{
    for (struct node *node = parse_signed(parser);;) {
        if (accept_lexeme(parser, "|"))
            node = jinja_parse_filters(parser, node);
        else if (accept_lexeme(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

static const struct infix *accept_infix(struct parser *parser, enum level level)
{
    for (const struct infix *infix = infixes; infix < infixes + COUNT_OF(infixes); infix++)
        if (infix->level == level && accept_lexeme(parser, infix->spelling))
            return infix;
    return NULL;
}

static struct node *parse_level(struct parser *parser, enum level level);

/* a < b < c is a < b and b < c. */
static struct node *parse_comparisons(struct parser *parser)
{
    struct node *left = parse_level(parser, LEVEL_SUM), *chain = NULL;
    for (;;) {
        const bool negated = spells(parser->at->next, "in") && accept_lexeme(parser, "not");
        const struct infix *infix = accept_infix(parser, LEVEL_COMPARE);
        if (!infix)
            return chain ? chain : left;
        struct node *right = parse_level(parser, LEVEL_SUM), *link = binary(parser, infix->operation, left, right);
        if (negated)
            link = new_node(parser, NODE_NOT, link);
        chain = chain ? binary(parser, OPERATION_AND, chain, link) : link;
        left = right;
    }
}

static struct node *parse_level(struct parser *parser, enum level level)
{
    jinja_enter(parser->run);
    struct node *node;
    if (level == LEVEL_UNARY)
        node = parse_unary(parser);
    else if (level == LEVEL_COMPARE)
        node = parse_comparisons(parser);
    else if (level == LEVEL_NOT && accept_lexeme(parser, "not"))
        node = new_node(parser, NODE_NOT, parse_level(parser, LEVEL_NOT));
    else
        node = parse_level(parser, level + 1);
    for (const struct infix *infix; (infix = accept_infix(parser, level));)
        node = binary(parser, infix->operation, node, parse_level(parser, level + 1));
    jinja_leave(parser->run);
    return node;
}

struct node *jinja_parse_unconditional(struct parser *parser)
{
    return parse_level(parser, LEVEL_OR);
}

struct node *jinja_parse_expression(struct parser *parser)
{
    jinja_enter(parser->run);
    struct node *node = jinja_parse_unconditional(parser);
    while (accept_lexeme(parser, "if")) {
        node = new_node(parser, NODE_CONDITIONAL, node);
        node->condition = jinja_parse_unconditional(parser);
        if (accept_lexeme(parser, "else"))
            node->right = jinja_parse_expression(parser);
    }
    jinja_leave(parser->run);
    return node;
}
