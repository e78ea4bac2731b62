#include "chat/jinja/access.h"

#include "base/numbers.h"
#include "chat/jinja/builtins.h"

static struct value missing(struct value key)
{
    return undefined_value(key.kind == VALUE_STRING ? key.text : text_of("element"));
}

static struct value loop_field(const struct loop *loop, struct value name)
{
    const int64_t index = (int64_t)loop->index, count = (int64_t)loop->values.count;
    const struct {
        const char *name;
        struct value value;
    } fields[] = {
        {"index0", integer_value(index)},
        {"index", integer_value(index + 1)},
        {"revindex0", integer_value(count - index - 1)},
        {"revindex", integer_value(count - index)},
        {"length", integer_value(count)},
        {"first", bool_value(index == 0)},
        {"last", bool_value(index == count - 1)},
        {"previtem", index > 0 ? loop->values.at[index - 1] : missing(name)},
        {"nextitem", index + 1 < count ? loop->values.at[index + 1] : missing(name)},
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (text_is(name.text, fields[i].name))
            return fields[i].value;
    return missing(name);
}

static struct value method(struct run *run, struct value owner, struct value name)
{
    if (name.kind != VALUE_STRING || (owner.kind != VALUE_STRING && owner.kind != VALUE_DICT))
        return missing(name);
    return jinja_bind(run, owner.kind == VALUE_STRING ? jinja_string_methods : jinja_dict_methods, name.text, owner);
}

static int64_t length_of(struct run *run, struct value sequence)
{
    return (int64_t)(is_list(sequence) ? sequence.items->values.count : jinja_count_characters(run, sequence.text));
}

static struct value substring(struct run *run, struct text text, int64_t start, int64_t stop)
{
    return string_value(text_slice(text, jinja_character_offset(run, text, (size_t)start),
                                   jinja_character_offset(run, text, (size_t)stop)));
}

static struct value element(struct run *run, struct value sequence, struct value key)
{
    const int64_t length = length_of(run, sequence), index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length)
        return missing(key);
    return is_list(sequence) ? sequence.items->values.at[index] : substring(run, sequence.text, index, index + 1);
}

struct value jinja_item(struct run *run, struct value owner, struct value key)
{
    if (owner.kind == VALUE_UNDEFINED)
        jinja_mismatch(run, "a value to look into", owner);
    if (is_whole(key) && (is_list(owner) || owner.kind == VALUE_STRING))
        return element(run, owner, key);
    if (owner.kind == VALUE_LOOP && key.kind == VALUE_STRING)
        return loop_field(owner.loop, key);
    const bool has_keys = owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE;
    const struct value *entry = has_keys ? jinja_lookup(run, owner.items, key) : NULL;
    return entry ? *entry : method(run, owner, key);
}

struct value jinja_attribute(struct run *run, struct value owner, struct value name)
{
    const struct value found = method(run, owner, name);
    return found.kind == VALUE_UNDEFINED ? jinja_item(run, owner, name) : found;
}

/* A slice's bound as an index from `low` to `high`; a negative one counts from the end. */
static int64_t clamp_bound(struct run *run, struct value bound, int64_t absent, int64_t low, int64_t high)
{
    if (bound.kind == VALUE_NONE)
        return absent;
    const int64_t index = jinja_as_integer(run, bound);
    return index < 0 ? MAX(index + (high - low), low) : MIN(index, high);
}

struct value jinja_slice(struct run *run, struct value owner, struct value start, struct value stop, struct value step)
{
    if (!is_list(owner) && owner.kind != VALUE_STRING)
        jinja_mismatch(run, "a list or string", owner);
    int64_t stride = step.kind == VALUE_NONE ? 1 : jinja_as_integer(run, step);
    if (stride == 0)
        jinja_fail(run, "a slice's step is zero");
    const bool forward = stride > 0;
    const int64_t length = length_of(run, owner), low = forward ? 0 : -1, high = low + length;
    const int64_t first = clamp_bound(run, start, forward ? low : high, low, high);
    const int64_t end = clamp_bound(run, stop, forward ? high : low, low, high);
    if (owner.kind == VALUE_STRING && stride == 1)
        return substring(run, owner.text, first, MAX(first, end));

    stride = forward ? MIN(stride, length) : MAX(stride, -length); /* so that stepping cannot overflow */
    const struct list elements = jinja_elements(run, owner);
    const struct value chosen = jinja_container(run, is_list(owner) ? owner.kind : VALUE_LIST);
    for (int64_t i = first; forward ? i < end : i > end; i += stride)
        jinja_push(run, &chosen.items->values, elements.at[i]);
    return is_list(owner) ? chosen : jinja_join(run, chosen.items->values, text_of(""));
}
