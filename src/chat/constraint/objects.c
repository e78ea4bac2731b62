/* The shapes of a clause's objects. */
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/compiler.h"

/* The kinds of other members in one object, and the patterns that tell them apart. */
#define MAX_KINDS 64
#define MAX_PATTERNS 64

/* The keys that fit into the tag of an XML parameter. */
#define TAG_NAME "^[\\w.-]{1,64}$"

struct builder {
    struct compiler *c;
    const struct clause *clause;
    json_t *names;
    struct object_rule object;
    bool open;
    struct fact patterns[MAX_PATTERNS];
    size_t pattern_count, kinds;
};

static const struct rule *value_rule(struct compiler *c, const struct clause *value, bool bare)
{
    if (!bare)
        return compiler_rule(c, value, FORM_JSON);
    const struct rule *raw = compiler_rule(c, value, FORM_RAW);
    return grammar_pair(c->grammar, raw, grammar_literal(c->grammar, "\n" PARAMETER_CLOSE "\n", NULL));
}

static const char *key_text(struct compiler *c, const json_t *name, bool bare)
{
    if (!name || !bare)
        return shapes_spell(c, name);
    const char *text = json_string_value(name);
    if (strpbrk(text, "<>\n"))
        region_fail(c->region, "this model cannot write the parameter '%.100s'; rename it", text);
    return json_string_value(compiler_own(c, json_sprintf(PARAMETER_OPEN "%s>\n", text)));
}

static void add_members(struct builder *b)
{
    struct compiler *c = b->c;
    struct object_rule *object = &b->object;
    const uint32_t count = (uint32_t)json_object_size(b->names);
    struct literal *members = REGION_NEW(c->region, struct literal, count);
    uint32_t *next_required = REGION_NEW(c->region, uint32_t, (size_t)count + 1), place = 0;
    const char *name;
    const json_t *required;
    json_object_foreach(b->names, name, required)
    {
        const json_t *key = compiler_own(c, json_string(name));
        const char *text = key_text(c, key, object->bare);
        if (c->region->failed)
            return;
        struct clause value = {0};
        members_describe(c, b->clause, name, NULL, &value);
        members[place] =
            (struct literal){region_copy(c->region, text, strlen(text)), strlen(text),
                             value_rule(c, &value, object->bare), .place = place, .required = json_is_true(required)};
        if (count <= MAX_TRACKED_MEMBERS && json_is_true(required))
            object->required |= (uint64_t)1 << place;
        place++;
    }
    if (c->region->failed)
        return;
    for (next_required[count] = count; place--;)
        next_required[place] = members[place].required ? place : next_required[place + 1];
    object->members = (struct literals){members, count};
    object->next_required = next_required;
}

static void add_others(struct builder *b, const struct clause *key, const struct clause *value, bool wanted)
{
    struct compiler *c = b->c;
    struct other_members *others = REGION_NEW(c->region, struct other_members, 1);
    if (!others)
        return;
    const struct rule *name = compiler_rule(c, key, b->object.bare ? FORM_RAW : FORM_JSON);
    *others = (struct other_members){name, value_rule(c, value, b->object.bare), name, .wanted = wanted,
                                     .next = b->object.others};
    b->object.others = others;
    if (b->object.bare) {
        const struct rule *rest = grammar_pair(c->grammar, name, grammar_literal(c->grammar, ">\n", NULL));
        others->key = grammar_pair(c->grammar, grammar_literal(c->grammar, PARAMETER_OPEN, NULL), rest);
    }
    for (void *at = json_object_iter(b->names); at && b->object.fewest; at = json_object_iter_next(b->names, at))
        others->listed += validate_name(c, key, json_object_iter_key(at)) != INVALID;
}

/* One member stands in for every FACT_ODD_MEMBER of the clause. */
static void add_wanted(struct builder *b, struct clause *key, struct clause *value)
{
    const struct mark mark = key->mark;
    for (size_t i = 0; i < b->clause->fact_count; i++)
        if (b->clause->facts[i].kind == FACT_ODD_MEMBER)
            members_make_odd(b->c, b->clause->facts[i], key, value);
    add_others(b, key, value, true);
    key->mark = mark;
}

/* Splits the keys by whether they match each pattern from `next` on. */
static void add_kinds(struct builder *b, struct clause *key, size_t next, bool invited)
{
    struct compiler *c = b->c;
    if (next == b->pattern_count) {
        struct clause value = {0};
        members_describe(c, b->clause, NULL, key, &value);
        if (!invited || clause_holds(&value, json_false()))
            return;
        b->kinds++;
        add_others(b, key, &value, false);
        if (b->object.wants_other)
            add_wanted(b, key, &value);
        return;
    }
    const struct mark mark = key->mark;
    struct fact fact = b->patterns[next];
    for (fact.kind = FACT_MATCHES; fact.kind <= FACT_MISMATCHES && b->kinds <= MAX_KINDS; fact.kind++) {
        clause_note(c, key, fact);
        if (scalars_read_strings(c, key, false))
            add_kinds(b, key, next + 1, invited || fact.kind == FACT_MATCHES);
        key->mark = mark;
    }
}

static void list_patterns(struct builder *b, const json_t *schema)
{
    json_t *patterns = (json_t *)keyword(b->c, schema, "patternProperties");
    for (void *at = json_object_iter(patterns); at; at = json_object_iter_next(patterns, at)) {
        const char *pattern = json_object_iter_key(at);
        if (scalars_match(b->c, schema, pattern, "") == UNCERTAIN)
            b->open = true;
        else if (b->pattern_count < MAX_PATTERNS)
            b->patterns[b->pattern_count++] = (struct fact){.schema = schema, .name = pattern};
        else
            b->kinds = MAX_KINDS + 1;
    }
}

static void add_all_others(struct builder *b)
{
    struct compiler *c = b->c;
    struct clause key = {.excluded = TYPE_ANY & ~TYPE_STRING};
    for (size_t i = 0; i < b->clause->count; i++) {
        clause_append(c, &key, keyword(c, b->clause->schemas[i], "propertyNames"));
        list_patterns(b, b->clause->schemas[i]);
    }
    if (b->object.bare)
        clause_note(c, &key, (struct fact){FACT_MATCHES, .schema = c->root, .name = TAG_NAME});
    add_kinds(b, &key, 0, b->open);
    if (b->kinds <= MAX_KINDS)
        return;
    keyword_report(c, b->patterns[0].schema, "patternProperties", "has too many patterns that overlap");
    b->object.others = NULL;
    b->object.wants_other = false;
    add_others(b, &key, &(struct clause){0}, false);
}

static bool has_odd_member(const struct clause *clause)
{
    for (size_t i = 0; i < clause->fact_count; i++)
        if (clause->facts[i].kind == FACT_ODD_MEMBER)
            return true;
    return false;
}

static bool has_order(struct compiler *c, const struct clause *clause)
{
    for (size_t i = 0; i < clause->count; i++)
        if (json_object_size(keyword(c, clause->schemas[i], "properties")))
            return true;
    return false;
}

static uint32_t count_required(json_t *names)
{
    uint32_t count = 0;
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at))
        count += json_is_true(json_object_iter_value(at));
    return count;
}

/* Members that must be absent are listed, with no possible value, to keep others from taking their names. */
static void list_absent(struct builder *b)
{
    for (const struct fact *fact = b->clause->facts; fact < b->clause->facts + b->clause->fact_count; fact++)
        if (fact->kind == FACT_ABSENT && !json_object_get(b->names, fact->name) &&
            (b->open || members_may_have(b->c, b->clause, fact->name)) &&
            json_object_set_new(b->names, fact->name, json_false()) != 0)
            region_fail_for_memory(b->c->region);
}

bool objects_track_needs(struct compiler *c, const struct clause *clause)
{
    const struct count_range count = clause_counts(c, clause, "minProperties", "maxProperties");
    json_t *names = members_list(c, clause);
    size_t places = json_object_size(names);
    for (size_t i = 0; i < clause->fact_count; i++)
        places += clause->facts[i].kind == FACT_ABSENT;
    const bool is_counted = count.fewest > count_required(names) || count.most < UNLIMITED;
    json_decref(names);
    return !is_counted && places <= MAX_TRACKED_MEMBERS;
}

/* As a bit, or 0 if the name is not listed. */
static uint64_t find_place(json_t *names, const char *name)
{
    uint64_t bit = 1;
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at), bit <<= 1)
        if (strcmp(json_object_iter_key(at), name) == 0)
            return bit;
    return 0;
}

/* A member also needs what those need that it needs, and what a required member needs is required. */
static void close_needs(struct builder *b, uint64_t *needs)
{
    const size_t count = json_object_size(b->names);
    for (size_t via = 0; via < count; via++)
        for (size_t place = 0; place < count; place++)
            needs[place] |= needs[place] >> via & 1 ? needs[via] : 0;
    uint64_t required = 0;
    size_t place = 0;
    for (void *at = json_object_iter(b->names); at; at = json_object_iter_next(b->names, at), place++)
        required |= json_is_true(json_object_iter_value(at)) ? needs[place] : 0;
    for (void *at = json_object_iter(b->names); at; at = json_object_iter_next(b->names, at), required >>= 1)
        if (required & 1)
            json_object_iter_set(b->names, at, json_true());
}

static void add_needs(struct builder *b)
{
    const struct clause *clause = b->clause;
    uint64_t *needs = NULL;
    for (size_t i = 0; i < clause->fact_count; i++) {
        const struct fact *fact = &clause->facts[i];
        const uint64_t bit = fact->kind == FACT_NEEDS && !clause->decided[i] ? find_place(b->names, fact->name) : 0;
        if (bit && !needs)
            needs = REGION_NEW(b->c->region, uint64_t, MAX_TRACKED_MEMBERS);
        for (size_t j = 0; bit && j < list_size(fact->schema) && region_spend(b->c->region, MAX_TRACKED_MEMBERS); j++)
            needs[__builtin_ctzll(bit)] |= find_place(b->names, json_string_value(list_item(fact->schema, j)));
    }
    if (needs)
        close_needs(b, needs);
    b->object.needs = needs;
}

void shapes_add_object(struct compiler *c, const struct clause *clause, bool relaxed, struct target target)
{
    const struct count_range count = clause_counts(c, clause, "minProperties", "maxProperties");
    struct builder b = {c, clause, members_list(c, clause), .open = relaxed || members_are_open(c, clause)};
    b.object = (struct object_rule){
        .most = count.most, .wants_other = has_odd_member(clause), .bare = target.form == FORM_PARAMETERS};
    const uint32_t needed = count_required(b.names) + b.object.wants_other;
    b.object.fewest = count.fewest > needed || b.object.wants_other ? MAX(count.fewest, needed) : 0;
    if (MAX(count.fewest, needed) <= count.most) {
        list_absent(&b);
        if (!relaxed)
            add_needs(&b);
        add_all_others(&b);
        b.object.any_order =
            (c->any_order || !has_order(c, clause)) && json_object_size(b.names) <= MAX_TRACKED_MEMBERS;
        add_members(&b);
        grammar_add(c->grammar, target.rule, &(struct shape){SHAPE_OBJECT, .object = b.object});
    }
    json_decref(b.names);
}

static bool odd_member_may_exist(const struct search *search, const struct clause *clause, struct fact fact)
{
    struct compiler *c = search->c;
    bool has_patterns = false;
    for (size_t i = 0; i < clause->count; i++)
        has_patterns |= keyword(c, clause->schemas[i], "patternProperties") != NULL;
    if (has_patterns || search->certain)
        return true;
    struct clause key = {0}, value = {0};
    members_describe(c, clause, NULL, &key, &value);
    members_make_odd(c, fact, &key, &value);
    return members_are_open(c, clause) && cases_may_exist(search, &value);
}

bool objects_may_exist(const struct search *search, const struct clause *clause)
{
    struct compiler *c = search->c;
    const struct count_range count = clause_counts(c, clause, "minProperties", "maxProperties");
    json_t *names = members_required(c, clause);
    bool possible = MAX(count.fewest, json_object_size(names)) <= count.most;
    for (void *at = json_object_iter(names); at && possible; at = json_object_iter_next(names, at)) {
        struct clause value = {0};
        members_describe(c, clause, json_object_iter_key(at), NULL, &value);
        possible = !clause_holds(&value, json_false()) && cases_may_exist(search, &value);
    }
    json_decref(names);
    for (size_t i = 0; i < clause->fact_count && possible; i++)
        possible = clause->facts[i].kind != FACT_ODD_MEMBER || odd_member_may_exist(search, clause, clause->facts[i]);
    return possible;
}
