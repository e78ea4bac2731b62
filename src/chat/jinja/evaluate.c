#include "chat/jinja/evaluate.h"

#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"

struct scope *jinja_new_scope(struct run *run, struct scope *parent)
{
    struct scope *scope = jinja_allocate(run, 1, sizeof *scope);
    scope->parent = parent;
    return scope;
}

static struct value read_variable(struct run *run, const struct scope *scope, struct text name)
{
    for (; scope; scope = scope->parent) {
        const struct value *value = jinja_lookup(run, &scope->variables, string_value(name));
        if (value)
            return *value;
    }
    return jinja_bind(run, jinja_globals, name, none_value());
}

static struct value evaluate_container(struct run *run, struct scope *scope, const struct node *node,
                                       enum value_kind kind)
{
    const struct value container = jinja_container(run, kind);
    for (const struct node *item = node->items; item; item = item->next) {
        const struct value value = jinja_evaluate(run, scope, item);
        if (kind == VALUE_DICT) {
            item = item->next;
            jinja_store(run, container.items, value, jinja_evaluate(run, scope, item));
        } else {
            jinja_push(run, &container.items->values, value);
        }
    }
    return container;
}

static struct value evaluate_binary(struct run *run, struct scope *scope, const struct node *node)
{
    const struct value left = jinja_evaluate(run, scope, node->left);
    if (node->operation == (jinja_truth(left) ? OPERATION_OR : OPERATION_AND))
        return left;
    return jinja_operate(run, node->operation, left, jinja_evaluate(run, scope, node->right));
}

static struct value evaluate_conditional(struct run *run, struct scope *scope, const struct node *node)
{
    const struct node *chosen = jinja_truth(jinja_evaluate(run, scope, node->condition)) ? node->left : node->right;
    return chosen ? jinja_evaluate(run, scope, chosen) : undefined_value(text_of("else"));
}

static struct value evaluate_slice(struct run *run, struct scope *scope, const struct node *node)
{
    const struct value owner = jinja_evaluate(run, scope, node->left);
    const struct value *bounds = evaluate_container(run, scope, node, VALUE_LIST).items->values.at;
    return jinja_slice(run, owner, bounds[0], bounds[1], bounds[2]);
}

/* The subject of a filter or test, or the function to call, becomes `self`. */
static struct call prepare_call(struct run *run, struct scope *scope, const struct node *node)
{
    struct call call = {.run = run, .self = jinja_evaluate(run, scope, node->left)};
    for (const struct node *item = node->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD)
            jinja_store(run, &call.keywords, string_value(item->name), jinja_evaluate(run, scope, item->right));
        else
            jinja_push(run, &call.arguments, jinja_evaluate(run, scope, item));
    }
    return call;
}

static struct value call_macro(const struct function *function, const struct call *call)
{
    struct run *run = call->run;
    const struct node *macro = function->macro;
    struct scope *scope = jinja_new_scope(run, function->scope);
    size_t position = 0, used = 0;
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        const struct value *given = jinja_given(call, position++, parameter->name);
        used += given != NULL;
        const struct value value = given              ? *given
                                   : parameter->right ? jinja_evaluate(run, scope, parameter->right)
                                                      : undefined_value(parameter->name);
        jinja_store(run, &scope->variables, string_value(parameter->name), value);
    }
    if (used != call->arguments.count + call->keywords.keys.count)
        jinja_fail(run, "the macro '%.*s' is given an argument that it does not take", TEXT_ARGUMENTS(macro->name));
    return string_value(jinja_capture(run, scope, macro->body));
}

static struct value evaluate_call(struct run *run, struct scope *scope, const struct node *node)
{
    struct call call = prepare_call(run, scope, node);
    if (node->kind == NODE_FILTER)
        return jinja_filter(&call, node->name);
    if (node->kind == NODE_TEST)
        return bool_value(jinja_test(&call, node->name));
    if (call.self.kind != VALUE_FUNCTION)
        jinja_mismatch(run, "a function", call.self);
    const struct function *function = call.self.function;
    call.self = function->self;
    return function->macro ? call_macro(function, &call) : function->builtin->call(&call);
}

static struct value evaluate_node(struct run *run, struct scope *scope, const struct node *node)
{
    switch (node->kind) {
    case NODE_LITERAL:
        return node->value;
    case NODE_VARIABLE:
        return read_variable(run, scope, node->name);
    case NODE_LIST:
        return evaluate_container(run, scope, node, VALUE_LIST);
    case NODE_TUPLE:
        return evaluate_container(run, scope, node, VALUE_TUPLE);
    case NODE_DICT:
        return evaluate_container(run, scope, node, VALUE_DICT);
    case NODE_NOT:
        return bool_value(!jinja_truth(jinja_evaluate(run, scope, node->left)));
    case NODE_BINARY:
        return evaluate_binary(run, scope, node);
    case NODE_CONDITIONAL:
        return evaluate_conditional(run, scope, node);
    case NODE_SLICE:
        return evaluate_slice(run, scope, node);
    case NODE_CAPTURE:
        return string_value(jinja_capture(run, jinja_new_scope(run, scope), node->body));
    default:
        return evaluate_call(run, scope, node);
    }
}

struct value jinja_evaluate(struct run *run, struct scope *scope, const struct node *node)
{
    run->line = node->line;
    jinja_enter(run);
    const struct value value = evaluate_node(run, scope, node);
    jinja_leave(run);
    run->line = node->line;
    return value;
}
