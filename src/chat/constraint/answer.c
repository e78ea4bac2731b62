#include "chat/constraint/answer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/schema.h"
#include "chat/constraint/token_trie.h"

/* Of the members of a call that is written over several lines. */
#define DEEPEST_INDENT 16

struct answer {
    struct grammar *grammar;
    const struct token_trie *trie;
    const struct constraint_request *request;
    const struct rule **arguments; /* [tool_count] */
    const struct rule *value;      /* of the request's schema */
};

/* Adds the text as a literal, and frees it. */
static void add_text(struct grammar *grammar, struct rule *rule, struct buffer *text, const struct rule *then)
{
    if (text->failed)
        region_fail_for_memory(&grammar->region);
    grammar_add_literal(grammar, rule, text->data, then);
    buffer_free(text);
}

/* From the end of the arguments to the end of the reply, or to the next call. */
static const struct rule *call_ending(const struct answer *a, const struct rule *call)
{
    const struct constraint_request *request = a->request;
    const bool listed = request->form == CALLS_LIST;
    struct rule *sequel = grammar_literal(a->grammar, listed ? "]" : "", NULL), *ending = grammar_rule(a->grammar);
    if (request->parallel)
        grammar_add_literal(a->grammar, sequel, listed ? ", " : "\n", call);
    struct buffer text = {0};
    buffer_append_text(&text, request->form == CALLS_XML ? FUNCTION_CLOSE : "}");
    if (!listed)
        buffer_printf(&text, "\n%s", token_trie_marker(a->trie, MARKER_CALL_END));
    add_text(a->grammar, ending, &text, sequel);
    return ending;
}

static void add_call(const struct answer *a, struct rule *call, const char *name, const struct rule *rest)
{
    const enum call_form form = a->request->form;
    struct buffer text = {0};
    if (form != CALLS_LIST)
        buffer_printf(&text, "%s\n", token_trie_marker(a->trie, MARKER_CALL));
    buffer_printf(&text, form == CALLS_XML ? FUNCTION_OPEN "%s>\n" : "{\"name\": \"%s\", \"arguments\": ", name);
    add_text(a->grammar, call, &text, rest);
}

static void blame_tool(struct region *region, const struct constraint_tool *tool)
{
    char context[128];
    snprintf(context, sizeof context, "tool '%.100s'", tool->name);
    error_prefix(&region->failure, context);
}

static const struct rule *compile_calls(const struct answer *a)
{
    const struct constraint_request *request = a->request;
    const enum schema_use use = request->form == CALLS_XML ? SCHEMA_XML_ARGUMENTS : SCHEMA_JSON_ARGUMENTS;
    struct region *region = &a->grammar->region;
    struct rule *call = grammar_rule(a->grammar);
    const struct rule *ending = call_ending(a, call);
    for (size_t i = 0; i < request->tool_count && !region->failed; i++) {
        const struct constraint_tool *tool = &request->tools[i];
        a->arguments[i] = schema_compile(a->grammar, tool->parameters, use, tool->strict ? NULL : tool->name);
        add_call(a, call, tool->name, grammar_pair(a->grammar, a->arguments[i], ending));
        if (region->failed)
            blame_tool(region, tool);
    }
    if (request->form != CALLS_LIST)
        return call;
    return grammar_literal(a->grammar, token_trie_marker(a->trie, MARKER_CALL_LIST),
                           grammar_literal(a->grammar, "[", call));
}

static bool check_possible(struct region *region, const struct rule *rule)
{
    return rule->depth < IMPOSSIBLE ||
           region_fail(region,
                       "no value within %d levels of nesting satisfies the schema; look for contradictions in it",
                       MAX_DEPTH);
}

static bool check_tools(const struct answer *a)
{
    for (size_t i = 0; i < a->request->tool_count; i++) {
        if (a->arguments[i] && !check_possible(&a->grammar->region, a->arguments[i])) {
            blame_tool(&a->grammar->region, &a->request->tools[i]);
            return false;
        }
    }
    return true;
}

static const struct rule *compile(struct answer *a)
{
    static const char *const leads[] = {"", " ", "\n", "\n\n"};
    const struct constraint_request *request = a->request;
    struct region *region = &a->grammar->region;
    a->arguments = REGION_NEW(region, const struct rule *, request->tool_count);
    struct rule *lead = grammar_rule(a->grammar), *start = grammar_rule(a->grammar);
    for (size_t i = 0; i < COUNT_OF(leads); i++)
        grammar_add_literal(a->grammar, lead, leads[i], NULL);
    if (request->schema) {
        a->value = schema_compile(a->grammar, request->schema, SCHEMA_ANSWER, NULL);
        grammar_add(a->grammar, start, &(struct shape){SHAPE_PAIR, .pair = {lead, a->value}});
    }
    if (request->tool_count)
        grammar_add(a->grammar, start, &(struct shape){SHAPE_PAIR, .pair = {lead, compile_calls(a)}});
    if (!grammar_finish(a->grammar) || (a->value && !check_possible(region, a->value)))
        return NULL;
    return check_tools(a) ? start : NULL;
}

const struct rule *answer_compile(struct grammar *grammar, const struct token_trie *trie,
                                  const struct constraint_request *request, struct error *err)
{
    const struct rule *start = compile(&(struct answer){grammar, trie, .request = request});
    if (!start)
        *err = grammar->region.failure;
    return start;
}

static void add_part(struct grammar *grammar, struct rule *parts, enum call_part part, const char *tool,
                     const struct rule *rule)
{
    struct buffer text = {0};
    buffer_printf(&text, "%c%s\n", part, tool);
    add_text(grammar, parts, &text, rule);
}

static const struct rule *compile_names(const struct answer *a, const char *end)
{
    struct rule *names = grammar_rule(a->grammar);
    const struct rule *ending = grammar_literal(a->grammar, end, NULL);
    for (size_t i = 0; i < a->request->tool_count; i++)
        grammar_add_literal(a->grammar, names, a->request->tools[i].name, ending);
    return names;
}

/* The model chose to call, so it keeps its own layout. */
static const struct rule *compile_space(struct grammar *grammar)
{
    struct rule *space = grammar_add_literal(grammar, grammar_literal(grammar, "", NULL), " ", NULL);
    for (int indent = 0; indent <= DEEPEST_INDENT; indent++) {
        struct buffer text = {0};
        buffer_printf(&text, "\n%*s", indent, "");
        add_text(grammar, space, &text, NULL);
    }
    return space;
}

static const struct rule *enclose_json(struct grammar *g, const struct rule *space, const struct rule *arguments)
{
    const struct rule *ending = grammar_pair(g, space, grammar_literal(g, "}", NULL));
    const struct rule *value = grammar_pair(g, space, grammar_pair(g, arguments, ending));
    struct rule *key = grammar_add_literal(g, grammar_literal(g, "\"arguments\":", value), "\"parameters\":", value);
    return grammar_literal(g, ",", grammar_pair(g, space, key));
}

static const struct rule *enclose_xml(struct grammar *g, const struct rule *space, const struct rule *arguments)
{
    return grammar_pair(g, space, grammar_pair(g, arguments, grammar_literal(g, FUNCTION_CLOSE, NULL)));
}

static const struct rule *compile_parts(struct answer *a)
{
    struct grammar *g = a->grammar;
    a->arguments = REGION_NEW(&g->region, const struct rule *, a->request->tool_count);
    struct rule *parts = grammar_rule(g);
    const struct rule *space = compile_space(g);
    add_part(g, parts, PART_XML_NAME, "", compile_names(a, ">"));
    const struct rule *name = grammar_pair(g, space, grammar_literal(g, "\"", compile_names(a, "\"")));
    add_part(g, parts, PART_JSON_NAME, "", grammar_pair(g, space, grammar_literal(g, "\"name\":", name)));
    for (size_t i = 0; i < a->request->tool_count && !g->region.failed; i++) {
        const struct constraint_tool *tool = &a->request->tools[i];
        if (!tool->strict)
            continue;
        a->arguments[i] = schema_compile(g, tool->parameters, SCHEMA_JSON_ARGUMENTS, NULL);
        add_part(g, parts, PART_ARGUMENTS_ALONE, tool->name, a->arguments[i]);
        add_part(g, parts, PART_JSON_ARGUMENTS, tool->name, enclose_json(g, space, a->arguments[i]));
        if (a->request->form == CALLS_XML && !g->region.failed) {
            a->arguments[i] = schema_compile(g, tool->parameters, SCHEMA_XML_ARGUMENTS, NULL);
            add_part(g, parts, PART_XML_ARGUMENTS, tool->name, enclose_xml(g, space, a->arguments[i]));
        }
        if (g->region.failed)
            blame_tool(&g->region, tool);
    }
    return grammar_finish(g) && check_tools(a) ? parts : NULL;
}

const struct rule *answer_compile_parts(struct grammar *grammar, const struct constraint_request *request,
                                        struct error *err)
{
    const struct rule *parts = compile_parts(&(struct answer){grammar, .request = request});
    if (!parts)
        *err = grammar->region.failure;
    return parts;
}
