/* The shapes of a clause's arrays. */
#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* Handling one item, in the region's steps. */
#define STEPS_PER_ITEM 30

/* What a clause says about an array, apart from its items' schemas. */
struct outline {
    struct array_rule array;
    const json_t *unique, *containing; /* the schemas with uniqueItems and contains */
    bool has_odd_item;
};

/* Drafts before 2020 write the list as `items`, and the rest as `additionalItems`. */
const json_t *arrays_leading_items(struct compiler *c, const json_t *schema, const json_t **rest)
{
    const json_t *items = keyword(c, schema, "items"), *prefix = keyword(c, schema, "prefixItems");
    const json_t *given = json_object_get(schema, "prefixItems");
    const bool is_prefix_lost = given && !prefix && !json_is_null(given);
    *rest = json_is_array(items) ? keyword(c, schema, "additionalItems") : is_prefix_lost ? NULL : items;
    return json_is_array(items) ? items : prefix;
}

static bool is_evaluated(struct compiler *c, const struct clause *clause, const json_t *schema, size_t position)
{
    struct clause family = {0};
    clause_family(c, clause, schema, &family);
    for (size_t i = 0; i < family.count; i++) {
        const json_t *member = family.schemas[i], *rest, *leading = arrays_leading_items(c, member, &rest);
        if (keyword(c, member, "contains"))
            keyword_report(c, schema, "unevaluatedItems", "is not supported beside contains");
        if (rest || position < json_array_size(leading) || (i && keyword(c, member, "unevaluatedItems")) ||
            keyword(c, member, "contains") || !keywords_check(c, member, TYPE_ARRAY))
            return true;
    }
    return false;
}

static void describe_item(struct compiler *c, const struct clause *clause, uint32_t position, struct clause *item)
{
    region_spend(c->region, STEPS_PER_ITEM + clause->fact_count);
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *rest, *leading = arrays_leading_items(c, schema, &rest);
        clause_append(c, item, position < json_array_size(leading) ? json_array_get(leading, position) : rest);
        const json_t *unevaluated = keyword(c, schema, "unevaluatedItems");
        if (unevaluated && !is_evaluated(c, clause, schema, position))
            clause_append(c, item, unevaluated);
    }
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++)
        if (fact->kind == FACT_ALL_FAIL || (fact->kind == FACT_ITEM_FAILS && fact->position == position))
            clause_note(c, item, (struct fact){FACT_FAILS, .schema = fact->schema});
}

/* One item stands in for `contains` and for every FACT_ODD_ITEM. */
static void describe_wanted(struct compiler *c, const struct clause *clause, const struct outline *outline,
                            struct clause *item)
{
    describe_item(c, clause, outline->array.positions, item);
    clause_append(c, item, keyword(c, outline->containing, "contains"));
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++)
        if (fact->kind == FACT_ODD_ITEM)
            clause_note(c, item, (struct fact){FACT_FAILS, .schema = fact->schema});
}

static void read_contains(struct compiler *c, const json_t *schema, struct outline *outline)
{
    struct array_rule *array = &outline->array;
    const uint32_t fewest = keyword_count(c, schema, "minContains", 1);
    const uint32_t most = keyword_count(c, schema, "maxContains", UNLIMITED);
    if (!keyword(c, schema, "contains") || (!fewest && most == UNLIMITED) || !keywords_check(c, schema, TYPE_ARRAY))
        return;
    const bool counts = fewest > 1 || most < UNLIMITED;
    const char *obstacle = outline->containing               ? "another contains"
                           : array->positions                ? "prefixItems"
                           : counts && outline->unique       ? "uniqueItems, if it has a count"
                           : counts && outline->has_odd_item ? "items that must fail a schema, if it has a count"
                                                             : NULL;
    if (obstacle) {
        keyword_report(c, schema, "contains", "is not supported beside %s", obstacle);
        return;
    }
    outline->containing = schema;
    array->fewest_wanted = fewest;
    array->most_wanted = most;
}

static struct outline read_outline(struct compiler *c, const struct clause *clause)
{
    const struct count_range count = clause_counts(c, clause, "minItems", "maxItems");
    struct outline outline = {.array = {.fewest = count.fewest, .most = count.most, .most_wanted = UNLIMITED}};
    struct array_rule *array = &outline.array;
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *rest, *leading = arrays_leading_items(c, clause->schemas[i], &rest);
        array->positions = MAX(array->positions, (uint32_t)json_array_size(leading));
        if (json_is_true(keyword(c, clause->schemas[i], "uniqueItems")))
            outline.unique = clause->schemas[i];
    }
    for (const struct fact *fact = clause->facts; fact < clause->facts + clause->fact_count; fact++) {
        if (fact->kind == FACT_ITEM_FAILS)
            array->fewest = MAX(array->fewest, fact->position + 1);
        if (fact->kind == FACT_ITEM_FAILS || fact->kind == FACT_ODD_ITEM)
            array->positions = MAX(array->positions, fact->position + (fact->kind == FACT_ITEM_FAILS));
        outline.has_odd_item |= fact->kind == FACT_ODD_ITEM;
    }
    array->unique = outline.unique;
    array->fewest_wanted = outline.has_odd_item;
    for (size_t i = 0; i < clause->count; i++)
        read_contains(c, clause->schemas[i], &outline);
    if (array->fewest_wanted)
        array->fewest = MAX(array->fewest, array->positions + array->fewest_wanted);
    return outline;
}

static bool has_length(const struct array_rule *array)
{
    return array->fewest <= array->most && array->fewest_wanted <= array->most_wanted;
}

void shapes_add_array(struct compiler *c, const struct clause *clause, struct target target)
{
    const struct outline outline = read_outline(c, clause);
    struct array_rule array = outline.array;
    if (!has_length(&array))
        return;
    array.items = REGION_NEW(c->region, const struct rule *, (size_t)array.positions + 1);
    for (uint32_t at = 0; at <= array.positions && !c->region->failed; at++) {
        struct clause item = {0};
        describe_item(c, clause, at, &item);
        if (array.most_wanted < UNLIMITED) {
            c->cause = (struct place_of_keyword){outline.containing, "maxContains"};
            clause_note(c, &item, (struct fact){FACT_FAILS, .schema = keyword(c, outline.containing, "contains")});
        }
        array.items[at] = compiler_rule(c, &item, FORM_JSON);
    }
    if (outline.containing || outline.has_odd_item) {
        struct clause item = {0};
        describe_wanted(c, clause, &outline, &item);
        array.wanted = compiler_rule(c, &item, FORM_JSON);
    }
    if (grammar_add(c->grammar, target.rule, &(struct shape){SHAPE_ARRAY, .array = array}) && array.unique &&
        array.fewest > 1 && !array.wanted)
        compiler_check_count(c, outline.unique, target.rule);
}

bool arrays_may_exist(const struct search *search, const struct clause *clause)
{
    struct compiler *c = search->c;
    const struct outline outline = read_outline(c, clause);
    const struct array_rule *array = &outline.array;
    /* Odd items are looked for in fewer places than they could be in, so they prove nothing. */
    if (search->certain && outline.has_odd_item)
        return true;
    bool possible = has_length(array);
    for (uint32_t at = 0; possible && at < MIN(array->fewest, array->positions + 1); at++) {
        struct clause item = {0};
        if (at == array->positions && array->fewest_wanted)
            describe_wanted(c, clause, &outline, &item);
        else
            describe_item(c, clause, at, &item);
        possible = cases_may_exist(search, &item);
    }
    return possible;
}
