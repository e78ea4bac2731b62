/* The shapes of a clause's arrays and objects. */
#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* Handling one item or member, in the arena's steps. */
#define STEPS_PER_PART 100

/* A reading remembers the members that it has written in 64 bits. */
#define MAX_UNORDERED_MEMBERS 64

/* Drafts before 2020 write the list as `items`, and the rest as `additionalItems`. */
static const json_t *leading_items(struct compiler *c, const json_t *schema, const json_t **rest)
{
    const json_t *items = keyword(c, schema, "items");
    *rest = json_is_array(items) ? keyword(c, schema, "additionalItems") : items;
    return json_is_array(items) ? items : keyword(c, schema, "prefixItems");
}

void shapes_add_array(struct compiler *c, const struct clause *clause, struct target target)
{
    struct array_rule array = {.most = UNLIMITED};
    const json_t *leading[MAX_CLAUSE], *rest[MAX_CLAUSE];
    for (size_t i = 0; i < clause->count; i++) {
        leading[i] = leading_items(c, clause->schemas[i], &rest[i]);
        array.positions = MAX(array.positions, (uint32_t)json_array_size(leading[i]));
        array.fewest = MAX(array.fewest, keyword_count(c, clause->schemas[i], "minItems", 0));
        array.most = MIN(array.most, keyword_count(c, clause->schemas[i], "maxItems", UNLIMITED));
    }
    array.items = ARENA_NEW(c->arena, const struct rule *, (size_t)array.positions + 1);
    for (size_t at = 0; at <= array.positions && arena_spend(c->arena, STEPS_PER_PART + clause->count); at++) {
        struct clause item = {0};
        for (size_t i = 0; i < clause->count; i++)
            clause_append(c, &item, at < json_array_size(leading[i]) ? json_array_get(leading[i], at) : rest[i]);
        array.items[at] = compiler_rule(c, &item, FORM_JSON);
    }
    if (array.fewest <= array.most)
        grammar_add(c->grammar, target.rule, &(struct shape){SHAPE_ARRAY, .branch = target.branch, .array = array});
}

static void note_name(struct compiler *c, json_t *names, const char *name, bool required)
{
    const bool known = json_object_get(names, name);
    if (arena_spend(c->arena, STEPS_PER_PART + strlen(name)) && (required || !known) &&
        json_object_set_new(names, name, json_boolean(required)) != 0)
        arena_fail_for_memory(c->arena);
}

/* An object of the names that the clause mentions, in order, each with whether it is required. */
static void list_names(struct compiler *c, const struct clause *clause, json_t *names)
{
    for (size_t i = 0; i < clause->count; i++) {
        json_t *properties = (json_t *)keyword(c, clause->schemas[i], "properties");
        const char *name;
        const json_t *schema;
        json_object_foreach(properties, name, schema)
        {
            if (!json_is_object(schema) && !json_is_boolean(schema))
                keyword_report(c, clause->schemas[i], "properties", "gives '%.100s' no schema", name);
            note_name(c, names, name, false);
        }
    }
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *required = keyword(c, clause->schemas[i], "required");
        for (size_t j = 0; j < json_array_size(required); j++)
            note_name(c, names, json_string_value(json_array_get(required, j)), true);
    }
}

/* For a name that no schema lists, `name` is NULL. */
static const struct rule *value_rule(struct compiler *c, const struct clause *clause, const char *name, bool bare)
{
    struct clause value = {0};
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *own = name ? json_object_get(keyword(c, clause->schemas[i], "properties"), name) : NULL;
        clause_append(c, &value, own ? own : keyword(c, clause->schemas[i], "additionalProperties"));
    }
    if (!bare)
        return compiler_rule(c, &value, FORM_JSON);
    const struct rule *raw = compiler_rule(c, &value, FORM_RAW);
    return grammar_pair(c->grammar, raw, grammar_literal(c->grammar, "\n" PARAMETER_CLOSE "\n", NULL));
}

static const char *key_text(struct compiler *c, const json_t *name, bool bare)
{
    if (!name || !bare)
        return shapes_spell(c, name);
    const char *text = json_string_value(name);
    if (strpbrk(text, "<>\n"))
        arena_fail(c->arena, "this model cannot write the parameter '%.100s'; rename it", text);
    return json_string_value(compiler_own(c, json_sprintf(PARAMETER_OPEN "%s>\n", text)));
}

static void add_members(struct compiler *c, const struct clause *clause, json_t *names, struct object_rule *object)
{
    const uint32_t count = (uint32_t)json_object_size(names);
    struct literal *members = ARENA_NEW(c->arena, struct literal, count);
    uint32_t *next_required = ARENA_NEW(c->arena, uint32_t, (size_t)count + 1), place = 0;
    const char *name;
    const json_t *required;
    json_object_foreach(names, name, required)
    {
        const json_t *value = compiler_own(c, json_string(name));
        const char *text = key_text(c, value, object->bare);
        if (c->arena->failed)
            return;
        members[place] = (struct literal){arena_copy(c->arena, text, strlen(text)),
                                          strlen(text),
                                          value_rule(c, clause, name, object->bare),
                                          value,
                                          place,
                                          json_is_true(required)};
        if (object->any_order && json_is_true(required))
            object->required |= (uint64_t)1 << place;
        place++;
    }
    if (c->arena->failed)
        return;
    for (next_required[count] = count; place--;)
        next_required[place] = members[place].required ? place : next_required[place + 1];
    object->members = (struct literals){members, count};
    object->next_required = next_required;
}

/* A schema for keys that are none of these names, and that fit into a tag if `bare`. */
static const json_t *other_names(struct compiler *c, json_t *names, bool bare)
{
    if (!bare && !json_object_size(names))
        return compiler_own(c, json_pack("{s:s}", "type", "string"));
    struct buffer pattern = {0};
    buffer_append_text(&pattern, "^(?!([]");
    const char *name;
    const json_t *required;
    json_object_foreach(names, name, required)
    {
        buffer_append_text(&pattern, "|");
        for (const unsigned char *at = (const unsigned char *)name; *at; at++)
            buffer_printf(&pattern, *at < 0x80 && !isalnum(*at) ? "\\x%02x" : "%c", *at);
    }
    buffer_append_text(&pattern, bare ? ")$)[\\w.-]{1,64}$" : ")$)");
    json_t *schema = pattern.failed ? NULL : json_pack("{s:s,s:s}", "type", "string", "pattern", pattern.data);
    buffer_free(&pattern);
    return compiler_own(c, schema);
}

static void add_others(struct compiler *c, const struct clause *clause, json_t *names, struct object_rule *object)
{
    struct clause key = {0};
    bool has_properties = false, invited = false;
    for (size_t i = 0; i < clause->count; i++) {
        const json_t *schema = clause->schemas[i], *others = keyword(c, schema, "additionalProperties");
        const json_t *naming = keyword(c, schema, "propertyNames");
        has_properties |= keyword(c, schema, "properties") != NULL;
        invited |= others != NULL;
        object->closed |= json_is_false(others);
        clause_append(c, &key, naming);
        const bool only_typed = json_object_size(naming) == 1 && types_of_schema(c, naming) == TYPE_STRING;
        if (naming && !only_typed && json_object_size(names))
            keyword_report(c, schema, "propertyNames", "is not supported beside properties or required");
    }
    if (object->closed || (has_properties && !invited))
        return;
    clause_append(c, &key, other_names(c, names, object->bare));
    object->other_key = compiler_rule(c, &key, object->bare ? FORM_RAW : FORM_JSON);
    object->other_value = value_rule(c, clause, NULL, object->bare);
    if (object->bare) {
        const struct rule *rest = grammar_pair(c->grammar, object->other_key, grammar_literal(c->grammar, ">\n", NULL));
        object->other_key = grammar_pair(c->grammar, grammar_literal(c->grammar, PARAMETER_OPEN, NULL), rest);
    }
}

void shapes_add_object(struct compiler *c, const struct clause *clause, struct target target)
{
    json_t *names = json_object();
    if (!names)
        arena_fail_for_memory(c->arena);
    list_names(c, clause, names);
    struct object_rule object = {
        .any_order = c->any_order && json_object_size(names) <= MAX_UNORDERED_MEMBERS,
        .bare = target.form == FORM_PARAMETERS,
    };
    add_members(c, clause, names, &object);
    add_others(c, clause, names, &object);
    grammar_add(c->grammar, target.rule, &(struct shape){SHAPE_OBJECT, .branch = target.branch, .object = object});
    json_decref(names);
}
