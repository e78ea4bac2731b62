#include "experts/expert_set.h"

#include "base/layout.h"

static size_t part_bytes(const struct matrix *part)
{
    return (size_t)part->rows * part->row_bytes;
}

void expert_shape_finish(struct expert_shape *shape)
{
    struct layout slot = {0};
    for (int part = 0; part < EXPERT_PARTS; part++) {
        shape->offsets[part] = slot.used;
        layout_take(&slot, part_bytes(&shape->parts[part]), 1);
    }
    shape->slot_bytes = slot.used;
}

double expert_weight_bytes(const struct expert_shape *shape)
{
    double bytes = 0;
    for (int part = 0; part < EXPERT_PARTS; part++)
        bytes += (double)shape->parts[part].rows * shape->parts[part].row_bytes;
    return bytes;
}

double expert_pick_operations(const struct expert_shape *shape)
{
    return 2.0 * EXPERT_PARTS * shape->parts[EXPERT_GATE].rows * shape->parts[EXPERT_GATE].cols;
}

struct file_range expert_part_range(const struct expert_layer *layer, int expert, enum expert_part part)
{
    const struct expert_source *source = &layer->sources[part];
    return (struct file_range){source->file, source->data + expert * source->stride,
                               part_bytes(&layer->shape.parts[part])};
}

void expert_load(struct loader *loader, const struct expert_layer *layer, int expert, uint8_t *slot)
{
    for (int part = 0; part < EXPERT_PARTS; part++)
        loader_add(loader, slot + layer->shape.offsets[part], expert_part_range(layer, expert, part));
}

int expert_class(const struct expert_set *set, int layer)
{
    int first = 0;
    while (set->layers[first].shape.slot_bytes != set->layers[layer].shape.slot_bytes)
        first++;
    return first;
}

int expert_set_count(const struct expert_set *set)
{
    return set->layer_count * set->per_layer;
}

size_t expert_slots_bytes(const struct expert_set *set, int slots)
{
    size_t bytes = 0;
    for (int layer = 0; layer < set->layer_count; layer++)
        bytes += set->layers[layer].shape.slot_bytes * DIVIDE_UP(MAX(slots - layer, 0), set->layer_count);
    return bytes;
}

size_t expert_set_bytes(const struct expert_set *set)
{
    return expert_slots_bytes(set, expert_set_count(set));
}

int expert_slots_within(const struct expert_set *set, size_t bytes)
{
    int slots = 0;
    for (; slots < expert_set_count(set); slots++) {
        const size_t next = set->layers[slots % set->layer_count].shape.slot_bytes;
        if (next > bytes)
            break;
        bytes -= next;
    }
    return slots;
}

size_t expert_largest_slot(const struct expert_set *set)
{
    size_t largest = 0;
    for (int layer = 0; layer < set->layer_count; layer++)
        largest = MAX(largest, set->layers[layer].shape.slot_bytes);
    return largest;
}

struct expert_maxima expert_set_maxima(const struct expert_set *set)
{
    struct expert_maxima most = {0};
    for (int layer = 0; layer < set->layer_count; layer++) {
        const struct expert_shape *shape = &set->layers[layer].shape;
        most.used = MAX(most.used, shape->used);
        most.width = MAX(most.width, shape->parts[EXPERT_GATE].cols);
        most.inner = MAX(most.inner, shape->parts[EXPERT_GATE].rows);
    }
    return most;
}
