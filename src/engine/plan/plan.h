/* The memory plan: from the stages' sizes, the options and the free memory, where every byte will go. Pure. */
#pragma once

#include "base/buffer.h"
#include "engine/plan/budget.h"

/* What the stages of this machine have in common. */
struct host {
    size_t ram; /* available */
    int threads;
    const char *cpu; /* its name */
};

struct plan {
    struct budget stages[MAX_STAGES];
    int count;
    struct host host;
    int context;
    int chunk; /* the chain's; a stage with a smaller one reads it in pieces */
    enum chunk_limit chunk_limit;

    /* For a chain whose stages differ in their chunks: how much faster it is likely to read than with the smallest. */
    double gain_of_pieces;

    size_t hand_off_bytes;
    size_t cache_ram; /* for the conversation cache */
};

/* The context and the chunk that it accepts can be used to their ends. */
bool plan_make(struct plan *plan, const struct site *sites, int count, const struct options *options, struct host host,
               struct error *err);

/* A stage's budget before any choice: the shortest context and chunk, and no limit yet. */
struct budget plan_first_budget(const struct site *site, const struct options *options, size_t ram);

/* The context that is asked for, or that would be best. */
int plan_wanted_context(const struct model *model, const struct options *options);

const char *plan_kv_name(const struct plan *plan);

struct phrase {
    char text[256];
};

/* As in "stage 1 (layers 12 to 47)". */
struct phrase plan_stage_name(const struct plan *plan, int index);

/* For people: the whole plan as a table, what a start logs of it, and what is wrong with it. */
void plan_describe(const struct plan *plan, const struct model *whole, struct buffer *text);
void plan_announce(const struct plan *plan, const struct model *whole);
void plan_warn(const struct plan *plan, const struct options *options);
