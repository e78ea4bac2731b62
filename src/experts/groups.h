/* Sorts a layer's picks by expert, and cuts them into tasks. */
#pragma once

#include "base/error.h"
#include "device/operations.h"

struct pick_groups {
    int *experts; /* those that were chosen; the caller may reorder them before groups_sort */
    int expert_count;
    int *counts, *ends; /* by expert: its picks are the entries [end - count, end) of the sorted list */
};

/* Call groups_free whatever the result. */
bool groups_init(struct pick_groups *groups, int per_layer, struct error *err);
void groups_free(struct pick_groups *groups);

/* Picks of a negative expert are left out. */
void groups_count(struct pick_groups *groups, const int32_t *chosen, int pick_count);
void groups_sort(struct pick_groups *groups, const int32_t *chosen, int pick_count, int32_t *sorted);

size_t groups_most_tasks(int per_layer, size_t pick_count);

/* Returns how many tasks the expert has. */
int groups_write_tasks(const struct pick_groups *groups, int expert, const uint8_t *const parts[EXPERT_PARTS],
                       struct expert_task *tasks);
