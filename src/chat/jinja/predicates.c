/* Jinja's tests, as in `content is string`. */
#include "base/numbers.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"

#define KIND(kind) (1U << (kind))
#define SEQUENCES (KIND(VALUE_UNDEFINED) | KIND(VALUE_STRING) | KIND(VALUE_LIST) | KIND(VALUE_TUPLE) | KIND(VALUE_DICT))

static const struct {
    const char *name;
    unsigned kinds;
} kind_tests[] = {
    {"defined", ~KIND(VALUE_UNDEFINED)},
    {"undefined", KIND(VALUE_UNDEFINED)},
    {"none", KIND(VALUE_NONE)},
    {"boolean", KIND(VALUE_BOOL)},
    {"integer", KIND(VALUE_INTEGER)},
    {"float", KIND(VALUE_REAL)},
    {"number", KIND(VALUE_BOOL) | KIND(VALUE_INTEGER) | KIND(VALUE_REAL)},
    {"string", KIND(VALUE_STRING)},
    {"mapping", KIND(VALUE_DICT)},
    {"iterable", SEQUENCES},
    {"sequence", SEQUENCES},
    {"callable", KIND(VALUE_UNDEFINED) | KIND(VALUE_FUNCTION)},
};

static const struct {
    const char *name;
    enum operation operation;
} comparisons[] = {
    {"==", OPERATION_EQUAL},
    {"eq", OPERATION_EQUAL},
    {"equalto", OPERATION_EQUAL},
    {"!=", OPERATION_UNEQUAL},
    {"ne", OPERATION_UNEQUAL},
    {"<", OPERATION_LESS},
    {"lt", OPERATION_LESS},
    {"<=", OPERATION_LESS_OR_EQUAL},
    {"le", OPERATION_LESS_OR_EQUAL},
    {">", OPERATION_GREATER},
    {"gt", OPERATION_GREATER},
    {">=", OPERATION_GREATER_OR_EQUAL},
    {"ge", OPERATION_GREATER_OR_EQUAL},
    {"in", OPERATION_IN},
};

static bool leaves_remainder(const struct call *call, struct value divisor, int remainder)
{
    return jinja_equal(call->run, jinja_operate(call->run, OPERATION_REMAINDER, call->self, divisor),
                       integer_value(remainder));
}

bool jinja_test(const struct call *call, struct text name)
{
    const struct value self = call->self, other = jinja_required(call, 0, "other");
    for (size_t i = 0; i < COUNT_OF(kind_tests); i++)
        if (text_is(name, kind_tests[i].name))
            return kind_tests[i].kinds & KIND(self.kind);
    for (size_t i = 0; i < COUNT_OF(comparisons); i++)
        if (text_is(name, comparisons[i].name))
            return jinja_truth(jinja_operate(call->run, comparisons[i].operation, self, other));
    if (text_is(name, "true") || text_is(name, "false"))
        return self.kind == VALUE_BOOL && self.integer == text_is(name, "true");
    if (text_is(name, "odd") || text_is(name, "even"))
        return leaves_remainder(call, integer_value(2), text_is(name, "odd"));
    if (text_is(name, "divisibleby"))
        return leaves_remainder(call, other, 0);
    if (text_is(name, "sameas"))
        return self.kind == other.kind && jinja_equal(call->run, self, other);
    jinja_fail(call->run, "the test '%.*s' is not supported", TEXT_ARGUMENTS(name));
}
