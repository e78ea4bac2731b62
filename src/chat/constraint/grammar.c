#include "chat/constraint/grammar.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/variety.h"

struct rule *grammar_rule(struct grammar *grammar)
{
    struct rule *rule = REGION_NEW(&grammar->region, struct rule, 1);
    if (rule) {
        *rule = (struct rule){.depth = IMPOSSIBLE, .next_in_grammar = grammar->rules};
        grammar->rules = rule;
    }
    return rule;
}

struct rule *grammar_add(struct grammar *grammar, struct rule *rule, const struct shape *shape)
{
    struct shape *copy = REGION_NEW(&grammar->region, struct shape, 1);
    if (!copy)
        return NULL;
    *copy = *shape;
    copy->depth = shape->kind == SHAPE_LITERALS ? 0 : IMPOSSIBLE;
    copy->next = rule->shapes;
    rule->shapes = copy;
    return rule;
}

struct rule *grammar_add_literal(struct grammar *grammar, struct rule *rule, const char *text, const struct rule *then)
{
    struct literal *literal = REGION_NEW(&grammar->region, struct literal, 1);
    if (!literal)
        return NULL;
    *literal = (struct literal){region_copy(&grammar->region, text, strlen(text)), strlen(text), .then = then};
    return grammar_add(grammar, rule, &(struct shape){SHAPE_LITERALS, .literals = {literal, 1}});
}

struct rule *grammar_literal(struct grammar *grammar, const char *text, const struct rule *then)
{
    return grammar_add_literal(grammar, grammar_rule(grammar), text, then);
}

struct rule *grammar_pair(struct grammar *grammar, const struct rule *first, const struct rule *second)
{
    return grammar_add(grammar, grammar_rule(grammar), &(struct shape){SHAPE_PAIR, .pair = {first, second}});
}

static int compare_literals(const void *left, const void *right)
{
    const struct literal *a = left, *b = right;
    const int order = memcmp(a->text, b->text, MIN(a->length, b->length));
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

static void sort(struct literals *literals)
{
    qsort(literals->items, literals->count, sizeof *literals->items, compare_literals);
}

/* One shape for all of a rule's literals, so that a thousand of them are one reading and not a thousand. */
static void merge_literals(struct grammar *grammar, struct rule *rule)
{
    size_t total = 0;
    for (const struct shape *shape = rule->shapes; shape; shape = shape->next)
        total += shape->kind == SHAPE_LITERALS ? shape->literals.count : 0;
    struct literals all = {REGION_NEW(&grammar->region, struct literal, total), 0};
    for (struct shape **link = &rule->shapes; all.items && *link;) {
        const struct shape *shape = *link;
        if (shape->kind != SHAPE_LITERALS) {
            link = &(*link)->next;
            continue;
        }
        memcpy(all.items + all.count, shape->literals.items, shape->literals.count * sizeof *all.items);
        all.count += shape->literals.count;
        *link = shape->next;
    }
    if (all.count) {
        sort(&all);
        grammar_add(grammar, rule, &(struct shape){SHAPE_LITERALS, .literals = all});
    }
}

static bool tidy(struct grammar *grammar, struct rule *rule)
{
    merge_literals(grammar, rule);
    size_t count = 0;
    for (struct shape *shape = rule->shapes; shape; shape = shape->next, count++)
        if (shape->kind == SHAPE_OBJECT)
            sort(&shape->object.members);
    if (count > MAX_ALTERNATIVES)
        return region_fail(&grammar->region, "a value has %zu alternatives, but at most %d can be enforced; use fewer",
                           count, MAX_ALTERNATIVES);
    return !grammar->region.failed;
}

/* Of the items after the leading ones that an array needs. */
static int depth_of_rest(const struct array_rule *array)
{
    const uint32_t count = array->fewest - MIN(array->fewest, array->positions);
    const int plain = array->items[array->positions]->depth;
    if (!array->wanted)
        return count ? plain : 0;
    const int wanted = array->wanted->depth;
    const int either = count > array->most_wanted ? plain : count ? MIN(plain, wanted) : 0;
    return MAX(either, array->fewest_wanted ? wanted : 0);
}

static int depth_of_items(struct region *region, const struct array_rule *array)
{
    int depth = depth_of_rest(array);
    region_spend(region, array->positions);
    for (uint32_t i = 0; i < MIN(array->fewest, array->positions); i++)
        depth = MAX(depth, array->items[i]->depth);
    while (array->unique && depth < MAX_DEPTH && !variety_fills_array(region, array, depth))
        depth++;
    return depth;
}

static int depth_of_members(struct region *region, struct object_rule *object)
{
    int depth = 0;
    region_spend(region, object->members.count);
    for (uint32_t i = 0; i < object->members.count; i++)
        if (object->members.items[i].required)
            depth = MAX(depth, object->members.items[i].then->depth);
    if (!object->fewest)
        return depth;
    variety_count_supplies(region, object);
    while (depth < MAX_DEPTH && !variety_fills_object(region, object, depth))
        depth++;
    return depth;
}

static int depth_of(struct region *region, struct shape *shape)
{
    region_spend(region, 1);
    switch (shape->kind) {
    case SHAPE_PAIR:
        return MAX(shape->pair[0]->depth, shape->pair[1]->depth);
    case SHAPE_ARRAY:
        return depth_of_items(region, &shape->array) + 1;
    case SHAPE_OBJECT:
        return depth_of_members(region, &shape->object) + 1;
    default:
        return 0;
    }
}

/* Depths fall from IMPOSSIBLE until they settle. What no finite value fits stays there, and is never begun. */
static bool lower_depths(struct grammar *grammar, const struct rule *older)
{
    bool changed = false;
    for (struct rule *rule = grammar->rules; rule != older; rule = rule->next_in_grammar) {
        for (struct shape *shape = rule->shapes; shape && !rule->settled; shape = shape->next) {
            const int depth = depth_of(&grammar->region, shape);
            changed |= depth < shape->depth || depth < rule->depth;
            shape->depth = MIN(shape->depth, depth);
            rule->depth = MIN(rule->depth, depth);
        }
    }
    return changed;
}

void grammar_settle(struct grammar *grammar, const struct rule *older)
{
    for (struct rule *rule = grammar->rules; rule != older; rule = rule->next_in_grammar)
        rule->settled = false;
    while (!grammar->region.failed && lower_depths(grammar, older))
        continue;
    for (struct rule *rule = grammar->rules; rule != older; rule = rule->next_in_grammar)
        rule->settled = true;
}

bool grammar_finish(struct grammar *grammar)
{
    for (struct rule *rule = grammar->rules; rule; rule = rule->next_in_grammar)
        if (grammar->region.failed || !tidy(grammar, rule))
            return false;
    while (!grammar->region.failed && lower_depths(grammar, NULL))
        continue;
    return !grammar->region.failed;
}
