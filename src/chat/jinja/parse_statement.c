#include "chat/jinja/parser.h"

static struct node *parse_statement(struct parser *parser);

static bool ends_body(const struct lexeme *lexeme)
{
    if (!spells(lexeme, "{%"))
        return lexeme->kind == LEXEME_END;
    const struct text tag = lexeme->next->spelling;
    return text_is(tag, "else") || text_is(tag, "elif") || (tag.length > 3 && text_is(text_slice(tag, 0, 3), "end"));
}

static struct node *parse_statements(struct parser *parser)
{
    struct node *first = NULL;
    jinja_enter(parser->run);
    for (struct node **tail = &first; !ends_body(parser->at); tail = &(*tail)->next)
        *tail = parse_statement(parser);
    jinja_leave(parser->run);
    return first;
}

/* From the end of the opening tag to just before the word of the tag that ends the body. */
static struct node *parse_body(struct parser *parser)
{
    expect_lexeme(parser, "%}");
    struct node *body = parse_statements(parser);
    accept_lexeme(parser, "{%");
    return body;
}

/* A body that is rendered apart, so that `break` cannot leave it. */
static struct node *parse_enclosed(struct parser *parser, const char *closer)
{
    const int loops = parser->loops;
    parser->loops = 0;
    struct node *body = parse_body(parser);
    parser->loops = loops;
    expect_lexeme(parser, closer);
    return body;
}

static struct node *parse_if(struct parser *parser)
{
    struct node *first = NULL, **branch = &first;
    do {
        *branch = new_node(parser, NODE_IF, NULL);
        (*branch)->condition = jinja_parse_expression(parser);
        (*branch)->body = parse_body(parser);
        branch = &(*branch)->otherwise;
    } while (accept_lexeme(parser, "elif"));
    if (accept_lexeme(parser, "else"))
        *branch = parse_body(parser);
    expect_lexeme(parser, "endif");
    return first;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = new_node(parser, NODE_FOR, jinja_parse_tuple(parser, jinja_parse_operand));
    expect_lexeme(parser, "in");
    node->right = jinja_parse_tuple(parser, jinja_parse_unconditional);
    if (accept_lexeme(parser, "if"))
        node->condition = jinja_parse_expression(parser);
    parser->loops++;
    node->body = parse_body(parser);
    parser->loops--;
    if (accept_lexeme(parser, "else"))
        node->otherwise = parse_body(parser);
    expect_lexeme(parser, "endfor");
    return node;
}

/* A body as an expression, after any filters for it. */
static struct node *parse_capture(struct parser *parser, bool filtered, const char *closer)
{
    struct node *capture = new_node(parser, NODE_CAPTURE, NULL);
    struct node *expression = filtered ? jinja_parse_filters(parser, capture) : capture;
    capture->body = parse_enclosed(parser, closer);
    return expression;
}

static struct node *parse_set(struct parser *parser)
{
    struct node *node = new_node(parser, NODE_SET, jinja_parse_tuple(parser, jinja_parse_operand));
    if (accept_lexeme(parser, "="))
        node->right = jinja_parse_tuple(parser, jinja_parse_expression);
    else
        node->right = parse_capture(parser, accept_lexeme(parser, "|"), "endset");
    return node;
}

static struct node *parse_parameter(struct parser *parser)
{
    struct node *parameter = new_node(parser, NODE_KEYWORD, NULL);
    parameter->name = expect_name(parser);
    if (accept_lexeme(parser, "="))
        parameter->right = jinja_parse_expression(parser);
    return parameter;
}

static struct node *parse_macro(struct parser *parser)
{
    struct node *node = new_node(parser, NODE_MACRO, NULL);
    node->name = expect_name(parser);
    expect_lexeme(parser, "(");
    node->items = jinja_parse_items(parser, parse_parameter, ")");
    node->body = parse_enclosed(parser, "endmacro");
    return node;
}

static struct node *output_of(struct parser *parser, struct node *expression)
{
    struct node *node = new_node(parser, NODE_OUTPUT, NULL);
    node->right = expression;
    return node;
}

static struct node *parse_tag(struct parser *parser)
{
    const struct text tag = expect_name(parser);
    if (text_is(tag, "if"))
        return parse_if(parser);
    if (text_is(tag, "for"))
        return parse_for(parser);
    if (text_is(tag, "set"))
        return parse_set(parser);
    if (text_is(tag, "macro"))
        return parse_macro(parser);
    if (text_is(tag, "filter"))
        return output_of(parser, parse_capture(parser, true, "endfilter"));
    if (text_is(tag, "generation")) /* marks the assistant's text for training, and changes nothing */
        return output_of(parser, parse_capture(parser, false, "endgeneration"));
    if (!text_is(tag, "break") && !text_is(tag, "continue"))
        jinja_fail(parser->run, "the tag '%.*s' is not supported", TEXT_ARGUMENTS(tag));
    if (!parser->loops)
        jinja_fail(parser->run, "'%.*s' is outside a loop", TEXT_ARGUMENTS(tag));
    return new_node(parser, text_is(tag, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static struct node *parse_statement(struct parser *parser)
{
    const struct lexeme *first = next_lexeme(parser);
    struct node *node;
    if (spells(first, "{%")) {
        node = parse_tag(parser);
        expect_lexeme(parser, "%}");
    } else if (spells(first, "{{")) {
        node = output_of(parser, jinja_parse_tuple(parser, jinja_parse_expression));
        expect_lexeme(parser, "}}");
    } else {
        node = output_of(parser, new_node(parser, NODE_LITERAL, NULL));
        node->right->value = string_value(first->spelling);
    }
    return node;
}

struct node *jinja_parse(struct run *run, struct text source)
{
    struct parser parser = {.run = run, .at = jinja_lex(run, source)};
    struct node *body = parse_statements(&parser);
    if (accept_lexeme(&parser, "{%"))
        jinja_fail(run, "'%.*s' belongs to no open tag", TEXT_ARGUMENTS(parser.at->spelling));
    return body;
}
