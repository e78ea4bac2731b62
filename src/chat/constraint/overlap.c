/* A matcher cannot count the branches that a value satisfies, so a oneOf is enforced only where it equals an anyOf.
 * Each function asks whether something written for `a` may be valid under `b`, and says yes when in doubt. */
#include "chat/constraint/compiler.h"

/* How far into objects a difference is looked for. */
#define MAX_LEVELS 3

static bool rules_overlap(struct arena *arena, const struct rule *a, const struct rule *b, int level);

/* Literals have not been merged yet, so a shape holds one. */
static unsigned types_of_shape(const struct shape *shape)
{
    switch (shape->kind) {
    case SHAPE_LITERALS:
        return type_of_value(shape->literals.items->value);
    case SHAPE_NUMBER:
        return TYPE_INTEGER | TYPE_FRACTION;
    case SHAPE_TEXT:
        return TYPE_STRING;
    case SHAPE_ARRAY:
        return TYPE_ARRAY;
    default:
        return TYPE_OBJECT;
    }
}

static const struct literal *find_member(struct arena *arena, const struct object_rule *object, const json_t *name)
{
    arena_spend(arena, 4 * (size_t)object->members.count);
    for (uint32_t i = 0; i < object->members.count; i++)
        if (json_equal(object->members.items[i].value, name))
            return &object->members.items[i];
    return NULL;
}

/* Without the tag that closes an XML parameter. */
static const struct rule *value_of(const struct object_rule *object, const struct literal *member)
{
    return object->bare ? member->then->shapes->pair[0] : member->then;
}

static bool objects_overlap(struct arena *arena, const struct object_rule *a, const struct object_rule *b, int level)
{
    for (uint32_t i = 0; i < b->members.count && !arena->failed; i++) {
        const struct literal *theirs = &b->members.items[i], *ours = find_member(arena, a, theirs->value);
        if (!ours && theirs->required && !a->other_key)
            return false;
        if (ours && (ours->required || theirs->required) && level < MAX_LEVELS &&
            !rules_overlap(arena, value_of(a, ours), value_of(b, theirs), level + 1))
            return false;
    }
    for (uint32_t i = 0; b->closed && i < a->members.count && !arena->failed; i++)
        if (a->members.items[i].required && !find_member(arena, b, a->members.items[i].value))
            return false;
    return true;
}

static bool shapes_overlap(struct arena *arena, const struct shape *a, const struct shape *b, int level)
{
    if (!arena_spend(arena, 4))
        return true;
    const unsigned common = types_of_shape(a) & types_of_shape(b);
    if (!common || a->kind != b->kind)
        return common;
    switch (a->kind) {
    case SHAPE_LITERALS:
        return common & (TYPE_ARRAY | TYPE_OBJECT) ||
               values_equal(arena, a->literals.items->value, b->literals.items->value);
    case SHAPE_NUMBER:
        return a->number.low <= b->number.high && b->number.low <= a->number.high;
    case SHAPE_OBJECT:
        return objects_overlap(arena, &a->object, &b->object, level);
    default:
        return true;
    }
}

static bool rules_overlap(struct arena *arena, const struct rule *a, const struct rule *b, int level)
{
    for (const struct shape *ours = a->shapes; ours; ours = ours->next)
        for (const struct shape *theirs = b->shapes; theirs; theirs = theirs->next)
            if (shapes_overlap(arena, ours, theirs, level))
                return true;
    return false;
}

bool branches_are_exclusive(struct arena *arena, const struct rule *rule)
{
    for (const struct shape *a = rule->shapes; a; a = a->next)
        for (const struct shape *b = rule->shapes; b && a->branch && arena_spend(arena, 1); b = b->next)
            if (b->branch && b->branch != a->branch && shapes_overlap(arena, a, b, 0))
                return false;
    return true;
}
