#include "chat/constraint/answer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/schema.h"
#include "chat/constraint/token_trie.h"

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
        arena_fail_for_memory(&grammar->arena);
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

static void blame_tool(struct arena *arena, const struct constraint_tool *tool)
{
    char context[128];
    snprintf(context, sizeof context, "tool '%.100s'", tool->name);
    error_prefix(&arena->failure, context);
}

static const struct rule *compile_calls(const struct answer *a)
{
    const struct constraint_request *request = a->request;
    const enum schema_use use = request->form == CALLS_XML ? SCHEMA_XML_ARGUMENTS : SCHEMA_JSON_ARGUMENTS;
    struct arena *arena = &a->grammar->arena;
    struct rule *call = grammar_rule(a->grammar);
    const struct rule *ending = call_ending(a, call);
    for (size_t i = 0; i < request->tool_count && !arena->failed; i++) {
        const struct constraint_tool *tool = &request->tools[i];
        a->arguments[i] = schema_compile(a->grammar, tool->parameters, use, tool->strict ? NULL : tool->name);
        add_call(a, call, tool->name, grammar_pair(a->grammar, a->arguments[i], ending));
        if (arena->failed)
            blame_tool(arena, tool);
    }
    if (request->form != CALLS_LIST)
        return call;
    return grammar_literal(a->grammar, token_trie_marker(a->trie, MARKER_CALL_LIST),
                           grammar_literal(a->grammar, "[", call));
}

static bool check_possible(struct arena *arena, const struct rule *rule)
{
    return rule->depth < IMPOSSIBLE ||
           arena_fail(arena, "no value within %d levels of nesting satisfies the schema; look for contradictions in it",
                      MAX_DEPTH);
}

static const struct rule *compile(struct answer *a)
{
    static const char *const leads[] = {"", " ", "\n", "\n\n"};
    const struct constraint_request *request = a->request;
    struct arena *arena = &a->grammar->arena;
    a->arguments = ARENA_NEW(arena, const struct rule *, request->tool_count);
    struct rule *lead = grammar_rule(a->grammar), *start = grammar_rule(a->grammar);
    for (size_t i = 0; i < COUNT_OF(leads); i++)
        grammar_add_literal(a->grammar, lead, leads[i], NULL);
    if (request->schema) {
        a->value = schema_compile(a->grammar, request->schema, SCHEMA_ANSWER, NULL);
        grammar_add(a->grammar, start, &(struct shape){SHAPE_PAIR, .pair = {lead, a->value}});
    }
    if (request->tool_count)
        grammar_add(a->grammar, start, &(struct shape){SHAPE_PAIR, .pair = {lead, compile_calls(a)}});
    if (!grammar_finish(a->grammar) || (a->value && !check_possible(arena, a->value)))
        return NULL;
    for (size_t i = 0; i < request->tool_count; i++) {
        if (!check_possible(arena, a->arguments[i])) {
            blame_tool(arena, &request->tools[i]);
            return NULL;
        }
    }
    return start;
}

const struct rule *answer_compile(struct grammar *grammar, const struct token_trie *trie,
                                  const struct constraint_request *request, struct error *err)
{
    const struct rule *start = compile(&(struct answer){grammar, trie, .request = request});
    if (!start)
        *err = grammar->arena.failure;
    return start;
}
