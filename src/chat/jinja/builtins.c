#include "chat/jinja/builtins.h"

struct value jinja_function(struct run *run, struct function function)
{
    struct function *copy = jinja_allocate(run, 1, sizeof *copy);
    *copy = function;
    return (struct value){VALUE_FUNCTION, .function = copy};
}

const struct builtin *jinja_find_builtin(const struct builtin *table, struct text name)
{
    for (; table->name; table++)
        if (text_is(name, table->name))
            return table;
    return NULL;
}

struct value jinja_bind(struct run *run, const struct builtin *table, struct text name, struct value self)
{
    const struct builtin *builtin = jinja_find_builtin(table, name);
    return builtin ? jinja_function(run, (struct function){.builtin = builtin, .self = self}) : undefined_value(name);
}

const struct value *jinja_given(const struct call *call, size_t position, struct text keyword)
{
    if (position < call->arguments.count)
        return &call->arguments.at[position];
    return jinja_lookup(call->run, &call->keywords, string_value(keyword));
}

struct value jinja_argument(const struct call *call, size_t position, const char *keyword, struct value absent)
{
    const struct value *given = jinja_given(call, position, text_of(keyword));
    return given ? *given : absent;
}

struct value jinja_required(const struct call *call, size_t position, const char *keyword)
{
    return jinja_argument(call, position, keyword, undefined_value(text_of(keyword)));
}

bool jinja_flag(const struct call *call, size_t position, const char *keyword)
{
    return jinja_truth(jinja_required(call, position, keyword));
}
