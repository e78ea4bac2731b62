/* The global functions, and the methods of a dict. */
#include <time.h>

#include "base/calendar.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/print.h"

static struct value raise_exception(const struct call *call)
{
    const struct text message = jinja_to_text(call->run, jinja_required(call, 0, "message"));
    jinja_fail(call->run, "%.*s", TEXT_ARGUMENTS(message));
}

static struct value strftime_now(const struct call *call)
{
    enum { MAX_DATE = 256 };
    struct run *run = call->run;
    const struct text format = jinja_as_text(run, jinja_required(call, 0, "format"));
    char *terminated = memcpy(jinja_allocate(run, format.length + 1, 1), format.data, format.length);
    char *date = jinja_allocate(run, MAX_DATE, 1);
    struct tm now;
    if (!calendar_local(time(NULL), &now))
        jinja_fail(run, "the system has no date");
    const size_t length = strftime(date, MAX_DATE, terminated, &now);
    return string_value(jinja_quote(run, (struct text){.data = date, .length = length}));
}

static struct value range(const struct call *call)
{
    enum { MAX_RANGE = 100000 }; /* as in Jinja's sandbox */
    struct run *run = call->run;
    const bool has_start = call->arguments.count > 1;
    const int64_t stop = jinja_as_integer(run, jinja_required(call, has_start, "stop"));
    const int64_t step = jinja_as_integer(run, jinja_argument(call, 2, "step", integer_value(1)));
    if (step == 0)
        jinja_fail(run, "a range's step is zero");
    struct list numbers = {0};
    for (int64_t i = has_start ? jinja_as_integer(run, call->arguments.at[0]) : 0; step > 0 ? i < stop : i > stop;) {
        if (numbers.count == MAX_RANGE)
            jinja_fail(run, "a range has more than %d numbers", MAX_RANGE);
        jinja_push(run, &numbers, integer_value(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return jinja_list(run, numbers);
}

static void store_all(struct run *run, struct items *into, const struct items *from)
{
    for (size_t i = 0; i < from->keys.count; i++)
        jinja_store(run, into, from->keys.at[i], from->values.at[i]);
}

static struct value collect_keywords(const struct call *call, enum value_kind kind)
{
    const struct value result = jinja_container(call->run, kind);
    if (call->arguments.count) {
        const struct value base = call->arguments.at[0];
        if (base.kind != VALUE_DICT)
            jinja_mismatch(call->run, "a dict", base);
        store_all(call->run, result.items, base.items);
    }
    store_all(call->run, result.items, &call->keywords);
    return result;
}

static struct value make_dict(const struct call *call)
{
    return collect_keywords(call, VALUE_DICT);
}

static struct value make_namespace(const struct call *call)
{
    return collect_keywords(call, VALUE_NAMESPACE);
}

const struct builtin jinja_globals[] = {
    {"dict", make_dict}, {"namespace", make_namespace},  {"raise_exception", raise_exception},
    {"range", range},    {"strftime_now", strftime_now}, {0},
};

static struct value dict_get(const struct call *call)
{
    const struct value *found = jinja_lookup(call->run, call->self.items, jinja_required(call, 0, "key"));
    return found ? *found : jinja_argument(call, 1, "default", none_value());
}

static struct value dict_items(const struct call *call)
{
    return jinja_list(call->run, jinja_pairs(call->run, call->self));
}

static struct value dict_keys(const struct call *call)
{
    return jinja_list(call->run, call->self.items->keys);
}

static struct value dict_values(const struct call *call)
{
    return jinja_list(call->run, call->self.items->values);
}

const struct builtin jinja_dict_methods[] = {
    {"get", dict_get}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}, {0},
};
