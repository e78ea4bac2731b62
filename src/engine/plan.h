/* The memory plan: from a model's sizes, the options and the free memory, where every byte will go. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/options.h"
#include "stage/stage.h"

struct resources {
    size_t ram;      /* available */
    const char *gpu; /* its name; NULL to run on the CPU */
    struct gpu_memory vram;
};

/* What kept the chunk from being larger. */
enum chunk_limit { CHUNK_AS_GIVEN, CHUNK_PREFERRED, CHUNK_BY_CONTEXT, CHUNK_BY_DEVICE_MEMORY, CHUNK_BY_RAM };

struct plan {
    struct stage_plan stage;
    struct stage_sizes sizes;
    struct resources resources;
    enum chunk_limit chunk_limit;
    size_t driver_bytes; /* of VRAM: the context, the kernels and a reserve for graphs */
    size_t cache_ram;    /* for the conversation cache */
    size_t vram_limit;   /* what the process may hold in all */
};

/* The context and the chunk that it accepts can be used to their ends. */
bool plan_make(struct plan *plan, const struct model *model, const struct options *options, struct resources resources,
               struct error *err);

/* What must be in RAM, apart from experts. */
size_t plan_host_bytes(const struct plan *plan);

/* The chunk, why it is that size, and what it borrows. */
struct chunk_text {
    char text[256];
};
struct chunk_text plan_chunk_text(const struct plan *plan, const struct model *model);

const char *plan_kv_name(const struct plan *plan);

void plan_describe(const struct plan *plan, const struct model *model, const char *cpu, struct buffer *text);
