#include "experts/cache.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "experts/heap.h"

#define HALF_LIFE_TOKENS 64.0

/* A copy that nothing waits for must still pay for its share of the link and of RAM's bandwidth. In doublings. */
#define MUCH_HOTTER 1.0

#define NEVER_USED (-1e9)
#define NONE (-1)

struct expert_cache {
    const struct expert_set *set;

    /* By id. Heat is log2 of the faded count plus clock / HALF_LIFE_TOKENS, so it changes only with a use. */
    double *heat;
    int *slot_of;
    int32_t *places;

    struct slot {
        int32_t place;
        int occupant;
    } * slots;
    int slot_count, usable;

    /* By layer. The slots that may be evicted are in the heap of their class's first layer. */
    int *class_of;
    struct heap *heaps;

    int *held;
    int held_count;

    /* Scratch: one for each of a layer's experts, and one for each id. */
    double *uses;
    struct heap_entry *ranking;
};

static struct heap *heap_of_layer(const struct expert_cache *cache, int layer)
{
    return &cache->heaps[cache->class_of[layer]];
}

static struct heap *heap_of_slot(const struct expert_cache *cache, int slot)
{
    return heap_of_layer(cache, slot % cache->set->layer_count);
}

static void make_evictable(struct expert_cache *cache, int slot)
{
    const int occupant = cache->slots[slot].occupant;
    heap_insert(heap_of_slot(cache, slot), slot, occupant == NONE ? -INFINITY : cache->heat[occupant]);
}

static void hold(struct expert_cache *cache, int slot)
{
    if (heap_remove(heap_of_slot(cache, slot), slot))
        cache->held[cache->held_count++] = slot;
}

static void release_held(struct expert_cache *cache)
{
    while (cache->held_count)
        make_evictable(cache, cache->held[--cache->held_count]);
}

/* Returns the former occupant. */
static int assign(struct expert_cache *cache, int slot, int id)
{
    const int evicted = cache->slots[slot].occupant;
    if (evicted != NONE) {
        cache->slot_of[evicted] = NONE;
        cache->places[evicted] = PLACE_ABSENT;
    }
    cache->slots[slot].occupant = id;
    if (id != NONE)
        cache->slot_of[id] = slot;
    return evicted;
}

static bool form_classes(struct expert_cache *cache)
{
    for (int layer = 0; layer < cache->set->layer_count; layer++) {
        cache->class_of[layer] = expert_class(cache->set, layer);
        if (cache->class_of[layer] == layer && !heap_init(&cache->heaps[layer], cache->slot_count))
            return false;
    }
    return true;
}

static void fill(struct expert_cache *cache)
{
    const struct expert_set *set = cache->set;
    for (int id = 0; id < expert_set_count(set); id++) {
        cache->heat[id] = NEVER_USED;
        cache->slot_of[id] = NONE;
        cache->places[id] = PLACE_ABSENT;
    }
    int32_t place = 0;
    for (int slot = 0; slot < cache->slot_count; slot++) {
        const int layer = slot % set->layer_count, id = layer * set->per_layer + slot / set->layer_count;
        cache->slots[slot] = (struct slot){place, id};
        cache->slot_of[id] = slot;
        cache->places[id] = place;
        make_evictable(cache, slot);
        place += (int32_t)(set->layers[layer].shape.slot_bytes / PLACE_BYTES);
    }
}

struct expert_cache *expert_cache_open(const struct expert_set *set, int slots, struct error *err)
{
    struct expert_cache *cache = malloc(sizeof *cache);
    const int ids = expert_set_count(set);
    if (cache)
        *cache = (struct expert_cache){
            .set = set,
            .heat = calloc(ids, sizeof *cache->heat),
            .slot_of = calloc(ids, sizeof *cache->slot_of),
            .places = calloc(ids, sizeof *cache->places),
            .slots = calloc(slots + 1, sizeof *cache->slots),
            .slot_count = slots,
            .usable = slots,
            .class_of = calloc(set->layer_count, sizeof *cache->class_of),
            .heaps = calloc(set->layer_count, sizeof *cache->heaps),
            .held = calloc(slots + 1, sizeof *cache->held),
            .uses = calloc(set->per_layer, sizeof *cache->uses),
            .ranking = calloc(ids, sizeof *cache->ranking),
        };
    if (!cache || !cache->heat || !cache->slot_of || !cache->places || !cache->slots || !cache->class_of ||
        !cache->heaps || !cache->held || !cache->uses || !cache->ranking || !form_classes(cache)) {
        expert_cache_close(cache);
        (void)error_no_memory(err, "the expert cache's tables");
        return NULL;
    }
    fill(cache);
    return cache;
}

void expert_cache_close(struct expert_cache *cache)
{
    if (!cache)
        return;
    for (int layer = 0; cache->heaps && layer < cache->set->layer_count; layer++)
        heap_free(&cache->heaps[layer]);
    free(cache->heat);
    free(cache->slot_of);
    free(cache->places);
    free(cache->slots);
    free(cache->class_of);
    free(cache->heaps);
    free(cache->held);
    free(cache->uses);
    free(cache->ranking);
    free(cache);
}

const int32_t *expert_cache_places(const struct expert_cache *cache)
{
    return cache->places;
}

void expert_cache_record(struct expert_cache *cache, int layer, const int32_t *chosen, int rows, uint64_t clock)
{
    release_held(cache);
    const int used = cache->set->layers[layer].shape.used;
    const double fade = exp2(-1 / HALF_LIFE_TOKENS), now = (double)(clock + rows) / HALF_LIFE_TOKENS;
    double weight = 1;
    for (int row = rows - 1; row >= 0; row--) {
        for (int rank = 0; rank < used; rank++)
            cache->uses[chosen[row * used + rank]] += weight;
        weight = MAX(weight * fade, 1e-100);
    }
    for (int pick = 0; pick < rows * used; pick++) {
        const int expert = chosen[pick], id = layer * cache->set->per_layer + expert;
        if (cache->uses[expert] == 0)
            continue;
        cache->heat[id] = now + log2(exp2(cache->heat[id] - now) + cache->uses[expert]);
        cache->uses[expert] = 0;
        if (cache->slot_of[id] != NONE)
            hold(cache, cache->slot_of[id]);
    }
}

static int compare_hotter_first(const void *left, const void *right)
{
    const struct heap_entry *a = left, *b = right;
    return a->key != b->key ? (a->key < b->key) - (a->key > b->key) : a->item - b->item;
}

void expert_cache_rank(struct expert_cache *cache, int layer, int *experts, int count)
{
    for (int i = 0; i < count; i++)
        cache->ranking[i] = (struct heap_entry){cache->heat[layer * cache->set->per_layer + experts[i]], experts[i]};
    qsort(cache->ranking, count, sizeof *cache->ranking, compare_hotter_first);
    for (int i = 0; i < count; i++)
        experts[i] = cache->ranking[i].item;
}

bool expert_cache_admit(struct expert_cache *cache, int id, enum admission_rule rule, struct admission *admission)
{
    struct heap *heap = heap_of_layer(cache, id / cache->set->per_layer);
    if (!heap->count)
        return false;
    const int slot = heap->entries[0].item;
    if ((rule == ADMIT_IF_MUCH_HOTTER && cache->heat[id] < heap->entries[0].key + MUCH_HOTTER) ||
        (rule == ADMIT_IF_EMPTY && cache->slots[slot].occupant != NONE))
        return false;
    heap_remove(heap, slot);
    *admission = (struct admission){cache->slots[slot].place, assign(cache, slot, id)};
    return true;
}

void expert_cache_arrived(struct expert_cache *cache, int id)
{
    cache->places[id] = cache->slots[cache->slot_of[id]].place;
    cache->held[cache->held_count++] = cache->slot_of[id];
}

int expert_cache_trade(struct expert_cache *cache, int layer, int *absent, int count)
{
    expert_cache_rank(cache, layer, absent, count);
    const int first_id = layer * cache->set->per_layer;
    int residents = 0;
    for (int id = first_id; id < first_id + cache->set->per_layer; id++)
        if (cache->slot_of[id] != NONE)
            cache->ranking[residents++] = (struct heap_entry){cache->heat[id], cache->slot_of[id]};
    qsort(cache->ranking, residents, sizeof *cache->ranking, compare_hotter_first);

    int traded = 0;
    for (; traded < MIN(count, residents); traded++) {
        const struct heap_entry coldest = cache->ranking[residents - 1 - traded];
        const int id = first_id + absent[traded];
        if (cache->heat[id] <= coldest.key)
            break;
        hold(cache, coldest.item);
        assign(cache, coldest.item, id);
        cache->places[id] = cache->slots[coldest.item].place;
    }
    return traded;
}

void expert_cache_confine(struct expert_cache *cache, size_t bytes)
{
    release_held(cache);
    const int usable = MIN(expert_slots_within(cache->set, bytes), cache->slot_count);
    for (; cache->usable > usable; cache->usable--) {
        heap_remove(heap_of_slot(cache, cache->usable - 1), cache->usable - 1);
        assign(cache, cache->usable - 1, NONE);
    }
    for (; cache->usable < usable; cache->usable++)
        make_evictable(cache, cache->usable);
}

static int compare_ids(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

int expert_cache_refill(struct expert_cache *cache, int *ids)
{
    release_held(cache);
    int candidates = 0, count = 0;
    for (int id = 0; id < expert_set_count(cache->set); id++)
        if (cache->slot_of[id] == NONE && cache->heat[id] > NEVER_USED)
            cache->ranking[candidates++] = (struct heap_entry){cache->heat[id], id};
    qsort(cache->ranking, candidates, sizeof *cache->ranking, compare_hotter_first);
    for (int i = 0; i < candidates; i++) {
        const int id = cache->ranking[i].item;
        struct admission admission;
        if (expert_cache_admit(cache, id, ADMIT_IF_EMPTY, &admission)) {
            expert_cache_arrived(cache, id);
            ids[count++] = id;
        }
    }
    qsort(ids, count, sizeof *ids, compare_ids);
    return count;
}

uint8_t expert_cache_warmth(const struct expert_cache *cache, int id, uint64_t clock)
{
    if (cache->places[id] == PLACE_ABSENT)
        return 0;
    const double uses = exp2(cache->heat[id] - (double)clock / HALF_LIFE_TOKENS), most = HALF_LIFE_TOKENS / M_LN2;
    return (uint8_t)(1 + 254 * fmin(log1p(uses) / log1p(most), 1));
}
