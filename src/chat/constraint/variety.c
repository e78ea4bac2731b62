#include "chat/constraint/variety.h"

#include "base/numbers.h"
#include "chat/constraint/values.h"
#include "chat/json_types.h"

/* No count goes higher, which keeps the matcher's search for a new value within its limit. */
#define PLENTY 1024

static uint32_t count_values(struct region *region, const struct rule *rule, int room, uint32_t enough);

static uint32_t times(uint32_t a, uint32_t b)
{
    return MIN(a * b, PLENTY);
}

/* Those of the least length, and of one item more. */
static uint32_t count_arrays(struct region *region, const struct array_rule *array, int room, uint32_t enough)
{
    if (array->wanted)
        return 1;
    uint32_t shortest = 1, longer = 0;
    for (uint32_t i = 0; i <= MIN(array->fewest, PLENTY) && i < array->most && shortest < enough; i++) {
        const uint32_t taken = array->unique ? i : 0;
        const uint32_t count = count_values(region, array->items[MIN(i, array->positions)], room, enough + taken);
        const uint32_t product = times(shortest, count - MIN(count, taken));
        *(i < array->fewest ? &shortest : &longer) = product;
    }
    const bool grows = longer && !array->unique && !array->positions;
    return shortest + longer + (grows ? MIN(array->most - array->fewest - 1, PLENTY) : 0);
}

static uint32_t count_objects(struct region *region, const struct object_rule *object, int room, uint32_t enough)
{
    uint32_t required = 0, fixed = 1, optional = 1;
    for (uint32_t i = 0; i < object->members.count; i++)
        required += object->members.items[i].required;
    const bool has_choice = object->most == UNLIMITED && object->fewest <= required + 1 && !object->wants_other;
    const uint32_t too_small = object->fewest > required;
    for (uint32_t i = 0; i < object->members.count && fixed * MAX(optional - too_small, 1) < enough; i++) {
        const struct literal *member = &object->members.items[i];
        if (member->required)
            fixed = times(fixed, count_values(region, member->then, room, enough));
        else if (has_choice)
            optional = times(optional, 1 + count_values(region, member->then, room, enough));
    }
    for (const struct other_members *others = object->others; others && has_choice; others = others->next) {
        const uint32_t names = count_values(region, others->name, 0, enough + others->listed);
        if (others->value->depth <= room)
            optional = times(optional, 1 + names - MIN(names, others->listed));
    }
    return times(fixed, MAX(optional - too_small, 1));
}

static uint32_t count_shape(struct region *region, const struct shape *shape, int room, uint32_t enough)
{
    switch (shape->kind) {
    case SHAPE_NUMBER:
        return region_spend(region, STEPS_PER_NUMBER * (size_t)(enough + shape->number.ban_count))
                   ? number_variety(&shape->number, enough)
                   : 0;
    case SHAPE_TEXT:
        return text_variety(&shape->text, region, enough);
    case SHAPE_ARRAY:
        return count_arrays(region, &shape->array, room - 1, enough);
    default:
        return count_objects(region, &shape->object, room - 1, enough);
    }
}

/* Literals have not been merged yet, so a shape holds one. */
static unsigned types_of_shape(const struct shape *shape)
{
    static const unsigned types[] = {[SHAPE_NUMBER] = TYPE_NUMBER,
                                     [SHAPE_TEXT] = TYPE_STRING,
                                     [SHAPE_ARRAY] = TYPE_ARRAY,
                                     [SHAPE_OBJECT] = TYPE_OBJECT};
    return shape->kind == SHAPE_LITERALS ? type_of_value(shape->literals.items->value) : types[shape->kind];
}

static bool is_new_literal(struct region *region, const struct rule *rule, const struct shape *shape)
{
    for (const struct shape *earlier = rule->shapes; earlier != shape; earlier = earlier->next)
        if (earlier->kind == SHAPE_LITERALS &&
            values_equal(region, earlier->literals.items->value, shape->literals.items->value))
            return false;
    return true;
}

/* Shapes of one type may overlap, so only the richest of them counts. */
static uint32_t count_type(struct region *region, const struct rule *rule, unsigned type, int room, uint32_t enough)
{
    uint32_t listed = 0, richest = 0;
    for (const struct shape *shape = rule->shapes; shape && richest < enough && region_spend(region, 4);
         shape = shape->next) {
        if (shape->depth > room || !(types_of_shape(shape) & type))
            continue;
        const bool is_literal = shape->kind == SHAPE_LITERALS;
        listed += is_literal && is_new_literal(region, rule, shape);
        const uint32_t count = is_literal ? listed : MAX(count_shape(region, shape, room, enough), 1);
        richest = MAX(richest, count);
    }
    return richest;
}

static uint32_t count_values(struct region *region, const struct rule *rule, int room, uint32_t enough)
{
    enough = MIN(enough, PLENTY);
    uint32_t total = 0;
    for (size_t i = 0; i < COUNT_OF(json_kinds) && total < enough; i++)
        total += count_type(region, rule, json_kinds[i], room, enough - total);
    return MIN(total, enough);
}

/* Each position must have a value that the earlier ones cannot all have taken. */
bool variety_fills_array(struct region *region, const struct array_rule *array, int room)
{
    for (uint32_t i = 1; i < MIN(array->fewest, array->positions); i++)
        if (count_values(region, array->items[i], room, i + 1) <= i)
            return false;
    if (array->fewest_wanted && count_values(region, array->wanted, room, array->positions + 1) <= array->positions)
        return false;
    return array->fewest <= MAX(array->positions, 1) ||
           count_values(region, array->items[array->positions], room, array->fewest) >= array->fewest;
}

void variety_count_supplies(struct region *region, struct object_rule *object)
{
    for (struct other_members *others = object->others; others; others = others->next) {
        /* Members of the other kinds may use up a wanted one's names, unless there are plenty. */
        const uint32_t enough = others->wanted ? PLENTY : MIN(object->fewest, PLENTY) + others->listed;
        const uint32_t names = count_values(region, others->name, 0, enough);
        others->supply = others->wanted ? names == PLENTY : names - MIN(names, others->listed);
    }
}

bool variety_fills_object(struct region *region, const struct object_rule *object, int room)
{
    uint32_t count = 0;
    bool has_wanted = false;
    region_spend(region, object->members.count);
    for (uint32_t i = 0; i < object->members.count; i++)
        count += object->members.items[i].then->depth <= room;
    for (const struct other_members *others = object->others; others; others = others->next) {
        if (others->value->depth > room)
            continue;
        has_wanted |= others->wanted && others->supply;
        count += others->wanted ? 0 : others->supply;
    }
    return count + has_wanted >= object->fewest && has_wanted == object->wants_other;
}
