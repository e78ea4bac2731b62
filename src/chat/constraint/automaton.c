/* Thompson's construction gives a graph of places, and each state of the automaton is a set of those. */
#include "chat/constraint/automaton.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"

#define MAX_PLACES 16384
#define MAX_STATES 4096
#define MAX_CLASSES 512
#define MAX_CONDITIONS 32
#define SLOTS (2 * MAX_STATES)

enum place_kind { PLACE_SET, PLACE_FORK, PLACE_START, PLACE_END, PLACE_MATCH };

struct place {
    enum place_kind kind;
    int next, other; /* `other` is a fork's second way, or the number of the condition that has matched */
    const struct expression *set;
    uint32_t visit;
};

struct builder {
    struct region *region;
    bool too_large;

    struct place places[MAX_PLACES];
    int place_count;
    const struct condition *conditions;

    uint32_t starts[MAX_CLASSES + 1];
    int classes;

    /* The set that is being gathered */
    uint32_t visit;
    uint16_t found[MAX_PLACES], pending[2 * MAX_PLACES + 1];
    size_t found_count;

    struct {
        const uint16_t *places;
        size_t count;
    } states[MAX_STATES];
    int state_count;
    uint16_t slots[SLOTS]; /* a hash table of the states: index + 1, or 0 */
    bool accepts[MAX_STATES];
    uint16_t next[MAX_STATES * MAX_CLASSES];
};

static bool proceed(struct builder *b, size_t steps)
{
    return !b->too_large && region_spend(b->region, steps);
}

static int add_place(struct builder *b, enum place_kind kind, int next, int other)
{
    b->too_large |= b->place_count == MAX_PLACES;
    if (b->too_large)
        return 0;
    b->places[b->place_count] = (struct place){kind, next, .other = other};
    return b->place_count++;
}

static void begin_class_at(struct builder *b, uint32_t character)
{
    int at = 0;
    while (at < b->classes && b->starts[at] < character)
        at++;
    if (!proceed(b, (size_t)at + 1) || character > LAST_CHARACTER || (at < b->classes && b->starts[at] == character))
        return;
    b->too_large = b->classes == MAX_CLASSES;
    if (b->too_large)
        return;
    memmove(b->starts + at + 1, b->starts + at, (size_t)(b->classes++ - at) * sizeof *b->starts);
    b->starts[at] = character;
}

static int emit_set(struct builder *b, const struct expression *set, int next)
{
    for (const struct span *span = set->spans; span; span = span->next) {
        begin_class_at(b, span->first);
        begin_class_at(b, span->last + 1);
    }
    const int place = add_place(b, PLACE_SET, next, 0);
    b->places[place].set = set;
    return place;
}

static int emit(struct builder *b, const struct expression *expression, int next);

static int emit_loop(struct builder *b, const struct expression *body, int next)
{
    const int fork = add_place(b, PLACE_FORK, 0, next), first = emit(b, body, fork);
    b->places[fork].next = first;
    return fork;
}

static int emit_repeat(struct builder *b, const struct expression *repeat, int next)
{
    int first = repeat->most == UNLIMITED ? emit_loop(b, repeat->children, next) : next;
    for (uint32_t i = repeat->least; repeat->most != UNLIMITED && i < repeat->most && proceed(b, 1); i++)
        first = add_place(b, PLACE_FORK, emit(b, repeat->children, first), next);
    for (uint32_t i = 0; i < repeat->least && proceed(b, 1); i++)
        first = emit(b, repeat->children, first);
    return first;
}

/* Returns the place from which the expression leads to `next`. */
static int emit(struct builder *b, const struct expression *expression, int next)
{
    if (!proceed(b, 1))
        return 0;
    int first = next;
    switch (expression->kind) {
    case EXPRESSION_SET:
        return emit_set(b, expression, next);
    case EXPRESSION_REPEAT:
        return emit_repeat(b, expression, next);
    case EXPRESSION_START:
        return add_place(b, PLACE_START, next, 0);
    case EXPRESSION_END:
        return add_place(b, PLACE_END, next, 0);
    case EXPRESSION_SERIES:
        for (const struct expression *child = expression->children; child; child = child->sibling)
            first = emit(b, child, first);
        break;
    case EXPRESSION_CHOICE:
        first = emit(b, expression->children, next);
        for (const struct expression *child = expression->children->sibling; child; child = child->sibling)
            first = add_place(b, PLACE_FORK, emit(b, child, next), first);
        break;
    }
    return first;
}

/* A pattern may match anywhere, so anything may come before and after it. */
static int emit_conditions(struct builder *b, const struct condition *conditions)
{
    static const struct expression anything = {EXPRESSION_SET, .negated = true};
    int first = -1;
    for (int number = 0; conditions; conditions = conditions->next, number++) {
        b->too_large |= number == MAX_CONDITIONS;
        if (b->too_large)
            return 0;
        const int after = emit_loop(b, &anything, add_place(b, PLACE_MATCH, 0, number));
        const int own = emit(b, conditions->expression, after);
        first = first < 0 ? own : add_place(b, PLACE_FORK, own, first);
    }
    return emit_loop(b, &anything, first);
}

static void begin_set(struct builder *b)
{
    b->visit++;
    b->found_count = 0;
}

/* Adds the places that can be reached without a character. */
static void gather(struct builder *b, int from, bool at_start, bool at_end)
{
    size_t pending = 0;
    b->pending[pending++] = (uint16_t)from;
    while (pending && proceed(b, 1)) {
        const uint16_t index = b->pending[--pending];
        struct place *place = &b->places[index];
        if (place->visit == b->visit)
            continue;
        place->visit = b->visit;
        if (place->kind == PLACE_FORK)
            b->pending[pending++] = (uint16_t)place->other;
        if (place->kind == PLACE_FORK || (place->kind == PLACE_START && at_start) ||
            (place->kind == PLACE_END && at_end))
            b->pending[pending++] = (uint16_t)place->next;
        else if (place->kind != PLACE_START)
            b->found[b->found_count++] = index;
    }
}

static int compare_places(const void *a, const void *b)
{
    return *(const uint16_t *)a - *(const uint16_t *)b;
}

/* The state for the gathered set. */
static uint16_t intern(struct builder *b)
{
    if (!proceed(b, 8 * b->found_count))
        return NO_STATE;
    qsort(b->found, b->found_count, sizeof *b->found, compare_places);
    const size_t bytes = b->found_count * sizeof *b->found;
    size_t slot = XXH3_64bits(b->found, bytes) % SLOTS;
    for (; b->slots[slot]; slot = (slot + 1) % SLOTS) {
        const uint16_t state = b->slots[slot] - 1;
        if (b->states[state].count == b->found_count && memcmp(b->states[state].places, b->found, bytes) == 0)
            return state;
    }
    uint16_t *places = REGION_NEW(b->region, uint16_t, b->found_count);
    b->too_large = b->state_count == MAX_STATES;
    if (!places || b->too_large)
        return NO_STATE;
    b->states[b->state_count].places = memcpy(places, b->found, bytes);
    b->states[b->state_count].count = b->found_count;
    b->slots[slot] = (uint16_t)++b->state_count;
    return b->slots[slot] - 1;
}

static bool contains(struct builder *b, const struct expression *set, uint32_t character)
{
    const struct span *span = set->spans;
    while (proceed(b, 1) && span && (character < span->first || character > span->last))
        span = span->next;
    return (span != NULL) != set->negated;
}

static uint16_t follow(struct builder *b, int state, uint32_t character)
{
    if (character == 0 || (character >= FIRST_SURROGATE && character < AFTER_SURROGATES))
        return NO_STATE;
    begin_set(b);
    for (size_t i = 0; i < b->states[state].count; i++) {
        const struct place *place = &b->places[b->states[state].places[i]];
        if (place->kind == PLACE_SET && contains(b, place->set, character))
            gather(b, place->next, false, false);
    }
    return intern(b);
}

static bool accepts(struct builder *b, int state)
{
    begin_set(b);
    for (size_t i = 0; i < b->states[state].count; i++)
        gather(b, b->states[state].places[i], false, true);
    uint32_t matched = 0;
    for (size_t i = 0; i < b->found_count; i++)
        if (b->places[b->found[i]].kind == PLACE_MATCH)
            matched |= (uint32_t)1 << b->places[b->found[i]].other;
    bool met = false;
    for (const struct condition *condition = b->conditions; condition; condition = condition->next, matched >>= 1) {
        met |= (matched & 1) != condition->forbidden;
        if (!met && !condition->or_next)
            return false;
        met &= condition->or_next;
    }
    return true;
}

static const void *keep(struct builder *b, const void *items, size_t bytes)
{
    return region_copy(b->region, items, bytes);
}

static const struct automaton *build(struct builder *b, const struct condition *conditions)
{
    static const uint32_t always[] = {0, 1, FIRST_SURROGATE, AFTER_SURROGATES};
    for (size_t i = 0; i < COUNT_OF(always); i++)
        begin_class_at(b, always[i]);
    const int first = emit_conditions(b, conditions);
    b->starts[b->classes] = LAST_CHARACTER + 1;

    begin_set(b);
    gather(b, first, true, false);
    intern(b);
    for (int state = 0; state < b->state_count && proceed(b, 1); state++) {
        b->accepts[state] = accepts(b, state);
        for (int c = 0; c < b->classes; c++)
            b->next[state * b->classes + c] = follow(b, state, b->starts[c]);
    }
    if (b->too_large)
        return NULL;
    const size_t states = (size_t)b->state_count, classes = (size_t)b->classes;
    const struct automaton automaton = {
        b->state_count,
        b->classes,
        keep(b, b->starts, (classes + 1) * sizeof *b->starts),
        keep(b, b->next, states * classes * sizeof *b->next),
        keep(b, b->accepts, states * sizeof *b->accepts),
    };
    return keep(b, &automaton, sizeof automaton);
}

const struct automaton *automaton_build(struct region *region, const struct condition *conditions)
{
    /* Not calloc: a small pattern touches little of it. */
    struct builder *b = malloc(sizeof *b);
    if (!b) {
        region_fail_for_memory(region);
        return NULL;
    }
    b->region = region;
    b->too_large = false;
    b->place_count = b->classes = b->state_count = 0;
    b->conditions = conditions;
    b->visit = 0;
    memset(b->slots, 0, sizeof b->slots);
    const struct automaton *automaton = region_spend(region, COUNT_OF(b->slots)) ? build(b, conditions) : NULL;
    free(b);
    return automaton;
}

int automaton_class(const struct automaton *automaton, uint32_t character)
{
    int low = 0, high = automaton->classes;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (automaton->starts[middle] <= character)
            low = middle;
        else
            high = middle;
    }
    return low;
}
