#include "chat/jinja/evaluate.h"

#include "chat/jinja/builtins.h"
#include "chat/jinja/print.h"

enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE };

static enum flow execute(struct builder *out, struct scope *scope, const struct node *body);
static void assign(struct run *run, struct scope *scope, const struct node *target, struct value value);

static void unpack(struct run *run, struct scope *scope, const struct node *targets, struct list values)
{
    size_t count = 0;
    for (const struct node *target = targets; target; target = target->next, count++)
        if (count < values.count)
            assign(run, scope, target, values.at[count]);
    if (count != values.count)
        jinja_fail(run, "cannot unpack %zu values into %zu names", values.count, count);
}

static void assign(struct run *run, struct scope *scope, const struct node *target, struct value value)
{
    if (target->kind == NODE_VARIABLE) {
        jinja_store(run, &scope->variables, string_value(target->name), value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(run, scope, target->items, jinja_elements(run, value));
    } else if (target->kind == NODE_BINARY && target->operation == OPERATION_ATTRIBUTE) {
        const struct value owner = jinja_evaluate(run, scope, target->left);
        if (owner.kind != VALUE_NAMESPACE)
            jinja_mismatch(run, "a namespace", owner);
        jinja_store(run, owner.items, target->right->value, value);
    } else {
        jinja_fail(run, "only a name or a namespace's field can be assigned to");
    }
}

/* The values that pass the loop's condition. `loop` counts only those. */
static struct list loop_values(struct run *run, struct scope *scope, const struct node *node)
{
    const struct list all = jinja_elements(run, jinja_evaluate(run, scope, node->right));
    if (!node->condition)
        return all;
    struct scope *inner = jinja_new_scope(run, scope);
    struct list passed = {0};
    for (size_t i = 0; i < all.count; i++) {
        assign(run, inner, node->left, all.at[i]);
        if (jinja_truth(jinja_evaluate(run, inner, node->condition)))
            jinja_push(run, &passed, all.at[i]);
    }
    return passed;
}

static enum flow execute_for(struct builder *out, struct scope *scope, const struct node *node)
{
    struct run *run = out->run;
    struct loop *loop = jinja_allocate(run, 1, sizeof *loop);
    loop->values = loop_values(run, scope, node);
    struct scope *inner = jinja_new_scope(run, scope);
    if (loop->values.count == 0)
        return execute(out, inner, node->otherwise);
    for (size_t i = 0; i < loop->values.count; i++) {
        loop->index = i;
        inner->variables.keys.count = inner->variables.values.count =
            0; /* What one pass sets, the next does not see. */
        jinja_store(run, &inner->variables, string_value(text_of("loop")), (struct value){VALUE_LOOP, .loop = loop});
        assign(run, inner, node->left, loop->values.at[i]);
        if (execute(out, inner, node->body) == FLOW_BREAK)
            break;
    }
    return FLOW_ON;
}

static void define_macro(struct run *run, struct scope *scope, const struct node *node)
{
    const struct value macro = jinja_function(run, (struct function){.macro = node, .scope = scope});
    jinja_store(run, &scope->variables, string_value(node->name), macro);
}

static enum flow execute_statement(struct builder *out, struct scope *scope, const struct node *node)
{
    struct run *run = out->run;
    switch (node->kind) {
    case NODE_IF:
        return execute(out, scope,
                       jinja_truth(jinja_evaluate(run, scope, node->condition)) ? node->body : node->otherwise);
    case NODE_FOR:
        return execute_for(out, scope, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    case NODE_SET:
        assign(run, scope, node->left, jinja_evaluate(run, scope, node->right));
        return FLOW_ON;
    case NODE_MACRO:
        define_macro(run, scope, node);
        return FLOW_ON;
    default:
        jinja_write(out, jinja_to_text(run, jinja_evaluate(run, scope, node->right)));
        return FLOW_ON;
    }
}

static enum flow execute(struct builder *out, struct scope *scope, const struct node *body)
{
    enum flow flow = FLOW_ON;
    jinja_enter(out->run);
    for (const struct node *node = body; node && flow == FLOW_ON; node = node->next)
        flow = execute_statement(out, scope, node);
    jinja_leave(out->run);
    return flow;
}

struct text jinja_capture(struct run *run, struct scope *scope, const struct node *body)
{
    struct builder out = {.run = run};
    execute(&out, scope, body);
    return jinja_built(&out);
}
