#include "chat/jinja/operators.h"

#include <math.h>

#include "chat/jinja/access.h"
#include "chat/jinja/print.h"

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool integer_overflows(enum operation operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case OPERATION_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATION_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATION_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATION_POWER:
        return power_overflows(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return true;
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0); /* C rounds towards zero, Python down. */
        *result = operation == OPERATION_REMAINDER ? a % b + rounded_up * b : a / b - rounded_up;
        return false;
    }
}

static double real_arithmetic(enum operation operation, double a, double b)
{
    switch (operation) {
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_DIVIDE:
        return a / b;
    case OPERATION_POWER:
        return pow(a, b);
    default: {
        double remainder = fmod(a, b);
        if (remainder != 0 && (remainder < 0) != (b < 0))
            remainder += b;
        return operation == OPERATION_REMAINDER ? remainder : round((a - remainder) / b);
    }
    }
}

static struct value arithmetic(struct run *run, enum operation operation, struct value a, struct value b)
{
    const double x = jinja_as_real(run, a), y = jinja_as_real(run, b);
    const bool divides =
        operation == OPERATION_DIVIDE || operation == OPERATION_FLOOR_DIVIDE || operation == OPERATION_REMAINDER;
    if (divides && !jinja_truth(b))
        jinja_fail(run, "division by zero");
    if (!is_whole(a) || !is_whole(b) || operation == OPERATION_DIVIDE || (operation == OPERATION_POWER && y < 0))
        return real_value(real_arithmetic(operation, x, y));
    int64_t result;
    if (integer_overflows(operation, a.integer, b.integer, &result))
        jinja_fail(run, "an integer does not fit in 64 bits");
    return integer_value(result);
}

static void extend(struct run *run, struct value list, struct value more)
{
    for (size_t i = 0; i < more.items->values.count; i++)
        jinja_push(run, &list.items->values, more.items->values.at[i]);
}

static struct value add(struct run *run, struct value a, struct value b)
{
    if (a.kind == VALUE_STRING)
        return string_value(jinja_concatenate(run, a.text, jinja_as_text(run, b)));
    if (!is_list(a))
        return arithmetic(run, OPERATION_ADD, a, b);
    if (b.kind != a.kind)
        jinja_mismatch(run, a.kind == VALUE_LIST ? "a list" : "a tuple", b);
    const struct value sum = jinja_container(run, a.kind);
    /* The sum shares the elements of `a` and takes over their room to grow, so a list that a loop adds to is not copied
     * on each pass. */
    sum.items->values = a.items->values;
    a.items->values.capacity = a.items->values.count;
    extend(run, sum, b);
    return sum;
}

static struct value multiply(struct run *run, struct value a, struct value b)
{
    const struct value unit = is_number(a) ? b : a;
    if (unit.kind != VALUE_STRING && !is_list(unit))
        return arithmetic(run, OPERATION_MULTIPLY, a, b);
    const int64_t times = jinja_as_integer(run, is_number(a) ? a : b);
    jinja_spend(run, times > 0 ? (size_t)times : 0);
    if (is_list(unit)) {
        const struct value list = jinja_container(run, unit.kind);
        for (int64_t i = 0; i < times; i++)
            extend(run, list, unit);
        return list;
    }
    struct builder string = {.run = run};
    for (int64_t i = 0; i < times; i++)
        jinja_write(&string, unit.text);
    return string_value(jinja_built(&string));
}

static bool contains(struct run *run, struct value whole, struct value part)
{
    if (whole.kind == VALUE_STRING)
        return jinja_find(run, whole.text, jinja_as_text(run, part), 0) != NOT_FOUND;
    const struct list elements = jinja_elements(run, whole);
    for (size_t i = 0; i < elements.count; i++)
        if (jinja_equal(run, elements.at[i], part))
            return true;
    return false;
}

struct value jinja_operate(struct run *run, enum operation operation, struct value a, struct value b)
{
    switch (operation) {
    case OPERATION_ADD:
        return add(run, a, b);
    case OPERATION_MULTIPLY:
        return multiply(run, a, b);
    case OPERATION_CONCATENATE:
        return string_value(jinja_concatenate(run, jinja_to_text(run, a), jinja_to_text(run, b)));
    case OPERATION_EQUAL:
        return bool_value(jinja_equal(run, a, b));
    case OPERATION_UNEQUAL:
        return bool_value(!jinja_equal(run, a, b));
    case OPERATION_LESS:
        return bool_value(jinja_less(run, a, b));
    case OPERATION_LESS_OR_EQUAL:
        return bool_value(jinja_less(run, a, b) || jinja_equal(run, a, b));
    case OPERATION_GREATER:
        return bool_value(jinja_less(run, b, a));
    case OPERATION_GREATER_OR_EQUAL:
        return bool_value(jinja_less(run, b, a) || jinja_equal(run, a, b));
    case OPERATION_IN:
        return bool_value(contains(run, b, a));
    case OPERATION_ATTRIBUTE:
        return jinja_attribute(run, a, b);
    case OPERATION_ITEM:
        return jinja_item(run, a, b);
    case OPERATION_AND: /* where `a` decides, `b` is never evaluated */
    case OPERATION_OR:
        return b;
    default:
        return arithmetic(run, operation, a, b);
    }
}
