/* The filters over a list's elements, a dict's keys or a string's characters. Where Jinja is lazy, these are not. */
#include "base/numbers.h"
#include "chat/jinja/access.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

static struct list elements(const struct call *call)
{
    return jinja_elements(call->run, call->self);
}

/* For `map` and `select`, to which anything false, even none, is empty. */
static struct list elements_if_any(const struct call *call)
{
    return jinja_truth(call->self) ? elements(call) : (struct list){0};
}

/* `path` is an index, keys with dots between them, or none for the value itself. */
static struct value follow(struct run *run, struct value value, struct value path)
{
    if (path.kind != VALUE_STRING)
        return path.kind == VALUE_NONE ? value : jinja_item(run, value, path);
    for (size_t start = 0, end; start <= path.text.length; start = end + 1) {
        const size_t dot = jinja_find(run, path.text, text_of("."), start);
        end = MIN(dot, path.text.length);
        value = jinja_item(run, value, string_value(text_slice(path.text, start, end)));
    }
    return value;
}

static struct list follow_all(struct run *run, struct list values, struct value path, bool keeps_case)
{
    struct list results = {0};
    for (size_t i = 0; i < values.count; i++) {
        struct value result = follow(run, values.at[i], path);
        if (result.kind == VALUE_STRING && !keeps_case)
            result.text = jinja_lower(run, result.text);
        jinja_push(run, &results, result);
    }
    return results;
}

/* What to compare `values` by, given the arguments case_sensitive at `position` and attribute after it. */
static struct list comparison_keys(const struct call *call, struct list values, size_t position)
{
    return follow_all(call->run, values, jinja_argument(call, position + 1, "attribute", none_value()),
                      jinja_flag(call, position, "case_sensitive"));
}

static struct value filter_length(const struct call *call)
{
    const bool is_string = call->self.kind == VALUE_STRING;
    return integer_value(
        (int64_t)(is_string ? jinja_count_characters(call->run, call->self.text) : elements(call).count));
}

static struct value filter_list(const struct call *call)
{
    return jinja_list(call->run, elements(call));
}

static struct value filter_first(const struct call *call)
{
    return jinja_item(call->run, filter_list(call), integer_value(0));
}

static struct value filter_last(const struct call *call)
{
    return jinja_item(call->run, filter_list(call), integer_value(-1));
}

static struct value filter_reverse(const struct call *call)
{
    const struct value whole = call->self.kind == VALUE_STRING ? call->self : filter_list(call);
    return jinja_slice(call->run, whole, none_value(), none_value(), integer_value(-1));
}

static struct value filter_items(const struct call *call)
{
    return jinja_list(call->run,
                      call->self.kind == VALUE_UNDEFINED ? (struct list){0} : jinja_pairs(call->run, call->self));
}

static struct value filter_join(const struct call *call)
{
    struct run *run = call->run;
    const struct list parts = follow_all(run, elements(call), jinja_argument(call, 1, "attribute", none_value()), true);
    return jinja_join(run, parts, jinja_to_text(run, jinja_required(call, 0, "d")));
}

static struct value filter_sort(const struct call *call)
{
    const struct list values = elements(call), keys = comparison_keys(call, values, 1);
    return jinja_list(call->run, jinja_sort(call->run, values, keys, jinja_flag(call, 0, "reverse")));
}

static struct value filter_dictsort(const struct call *call)
{
    struct run *run = call->run;
    const struct list pairs = jinja_pairs(run, call->self);
    const bool by_value = jinja_equal(run, jinja_required(call, 1, "by"), string_value(text_of("value")));
    const struct list keys = follow_all(run, pairs, integer_value(by_value), jinja_flag(call, 0, "case_sensitive"));
    return jinja_list(run, jinja_sort(run, pairs, keys, jinja_flag(call, 2, "reverse")));
}

static struct value extreme(const struct call *call, enum operation better)
{
    const struct list values = elements(call), keys = comparison_keys(call, values, 0);
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++)
        if (jinja_truth(jinja_operate(call->run, better, keys.at[i], keys.at[best])))
            best = i;
    return values.count ? values.at[best] : undefined_value(text_of("element"));
}

static struct value filter_min(const struct call *call)
{
    return extreme(call, OPERATION_LESS);
}

static struct value filter_max(const struct call *call)
{
    return extreme(call, OPERATION_GREATER);
}

static struct value filter_unique(const struct call *call)
{
    const struct list values = elements(call), keys = comparison_keys(call, values, 0);
    struct items seen = {0};
    for (size_t i = 0; i < values.count; i++)
        if (!jinja_lookup(call->run, &seen, keys.at[i]))
            jinja_store(call->run, &seen, keys.at[i], values.at[i]);
    return jinja_list(call->run, seen.values);
}

/* The call of the filter or test that argument `position` names, on `self` with the arguments after that. */
static struct call inner_call(const struct call *call, size_t position, struct value self)
{
    const size_t count = call->arguments.count - position - 1;
    return (struct call){call->run, self, {call->arguments.at + position + 1, count, count}, call->keywords};
}

static struct value map_one(const struct call *call, struct value value)
{
    if (call->arguments.count) {
        const struct call inner = inner_call(call, 0, value);
        return jinja_filter(&inner, jinja_as_text(call->run, call->arguments.at[0]));
    }
    value = follow(call->run, value, jinja_required(call, 0, "attribute"));
    return value.kind == VALUE_UNDEFINED ? jinja_argument(call, 1, "default", value) : value;
}

static struct value filter_map(const struct call *call)
{
    const struct list values = elements_if_any(call);
    struct list results = {0};
    jinja_enter(call->run);
    for (size_t i = 0; i < values.count; i++)
        jinja_push(call->run, &results, map_one(call, values.at[i]));
    jinja_leave(call->run);
    return jinja_list(call->run, results);
}

static bool passes(const struct call *call, bool by_attribute, struct value value)
{
    const size_t position = by_attribute; /* of the test's name */
    if (by_attribute)
        value = follow(call->run, value, jinja_required(call, 0, "attribute"));
    if (call->arguments.count <= position)
        return jinja_truth(value);
    const struct call inner = inner_call(call, position, value);
    return jinja_test(&inner, jinja_as_text(call->run, call->arguments.at[position]));
}

static struct value sift(const struct call *call, bool by_attribute, bool wanted)
{
    const struct list values = elements_if_any(call);
    struct list kept = {0};
    jinja_spend(call->run, values.count);
    for (size_t i = 0; i < values.count; i++)
        if (passes(call, by_attribute, values.at[i]) == wanted)
            jinja_push(call->run, &kept, values.at[i]);
    return jinja_list(call->run, kept);
}

static struct value filter_select(const struct call *call)
{
    return sift(call, false, true);
}

static struct value filter_reject(const struct call *call)
{
    return sift(call, false, false);
}

static struct value filter_selectattr(const struct call *call)
{
    return sift(call, true, true);
}

static struct value filter_rejectattr(const struct call *call)
{
    return sift(call, true, false);
}

const struct builtin jinja_sequence_filters[] = {
    {"count", filter_length},
    {"dictsort", filter_dictsort},
    {"first", filter_first},
    {"items", filter_items},
    {"join", filter_join},
    {"last", filter_last},
    {"length", filter_length},
    {"list", filter_list},
    {"map", filter_map},
    {"max", filter_max},
    {"min", filter_min},
    {"reject", filter_reject},
    {"rejectattr", filter_rejectattr},
    {"reverse", filter_reverse},
    {"select", filter_select},
    {"selectattr", filter_selectattr},
    {"sort", filter_sort},
    {"unique", filter_unique},
    {0},
};
