/* Finds a filter. Those for any value or for numbers are here; see also strings.c and sequences.c. */
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/print.h"

static struct value filter_default(const struct call *call)
{
    const bool absent = jinja_flag(call, 1, "boolean") ? !jinja_truth(call->self) : call->self.kind == VALUE_UNDEFINED;
    return absent ? jinja_argument(call, 0, "default_value", string_value(text_of(""))) : call->self;
}

static struct value filter_string(const struct call *call)
{
    return string_value(jinja_to_text(call->run, call->self));
}

/* With the arguments that transformers gives it, not Jinja's. */
static struct value filter_tojson(const struct call *call)
{
    struct run *run = call->run;
    const struct value indent = jinja_argument(call, 1, "indent", none_value());
    const struct value separators = jinja_argument(call, 2, "separators", none_value());
    const bool indents = indent.kind != VALUE_NONE;
    struct print_style style = {
        .json = true,
        .ascii = jinja_flag(call, 0, "ensure_ascii"),
        .sorts_keys = jinja_flag(call, 3, "sort_keys"),
        .indents = indents,
        .indent = indents ? jinja_indentation(run, indent) : text_of(""),
        .item_separator = text_of(indents ? "," : ", "),
        .key_separator = text_of(": "),
    };
    if (separators.kind != VALUE_NONE) {
        const struct list pair = jinja_elements(run, separators);
        if (pair.count != 2)
            jinja_fail(run, "tojson takes 2 separators, not %zu", pair.count);
        style.item_separator = jinja_as_text(run, pair.at[0]);
        style.key_separator = jinja_as_text(run, pair.at[1]);
    }
    return string_value(jinja_print(run, call->self, &style));
}

/* The number that a value is or spells, or none. */
static struct value read_number(struct run *run, struct value value)
{
    if (value.kind == VALUE_UNDEFINED)
        jinja_mismatch(run, "a number", value);
    if (value.kind != VALUE_STRING)
        return is_number(value) ? value : none_value();
    const struct text text = jinja_strip(run, value.text, NULL, SIDE_BOTH);
    char digits[64] = {0}, *end;
    if (text.length == 0 || text.length >= sizeof digits)
        return none_value();
    memcpy(digits, text.data, text.length);
    const int64_t integer = strtoll(digits, &end, 10);
    if (end == digits + text.length && integer != INT64_MIN && integer != INT64_MAX)
        return integer_value(integer);
    const double real = strtod(digits, &end);
    return end == digits + text.length ? real_value(real) : none_value();
}

static struct value filter_float(const struct call *call)
{
    const struct value number = read_number(call->run, call->self);
    return is_number(number) ? real_value(jinja_as_real(call->run, number))
                             : jinja_argument(call, 0, "default", real_value(0));
}

static struct value filter_int(const struct call *call)
{
    const struct value number = read_number(call->run, call->self);
    if (is_whole(number))
        return integer_value(number.integer);
    if (number.kind == VALUE_REAL && fabs(number.real) < 0x1p63)
        return integer_value((int64_t)number.real);
    return jinja_argument(call, 0, "default", integer_value(0));
}

static struct value filter_abs(const struct call *call)
{
    const int sign = jinja_as_real(call->run, call->self) < 0 ? -1 : 1;
    return jinja_operate(call->run, OPERATION_MULTIPLY, call->self, integer_value(sign));
}

static const struct builtin general_filters[] = {
    {"abs", filter_abs},
    {"d", filter_default},
    {"default", filter_default},
    {"float", filter_float},
    {"int", filter_int},
    {"safe", filter_string}, /* Nothing is escaped, so everything is safe. */
    {"string", filter_string},
    {"tojson", filter_tojson},
    {0},
};

struct value jinja_filter(const struct call *call, struct text name)
{
    static const struct builtin *const tables[] = {general_filters, jinja_string_filters, jinja_sequence_filters};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const struct builtin *filter = jinja_find_builtin(tables[i], name);
        if (filter)
            return filter->call(call);
    }
    jinja_fail(call->run, "the filter '%.*s' is not supported", TEXT_ARGUMENTS(name));
}
