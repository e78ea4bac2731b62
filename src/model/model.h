/* A model: its files, its configuration and its weights. Opening one checks it all and reads no weights. */
#pragma once

#include "model/weights.h"

struct model {
    struct gguf *gguf;
    struct model_config config;
    struct weights weights;
};

struct model *model_open(const char *path, struct error *err);
void model_close(struct model *model);

/* Of the dense weights. A GPU needs a copy of the matrices; the CPU reads them in the file. */
size_t model_matrix_bytes(const struct model *model);
size_t model_vector_bytes(const struct model *model);

/* Each fills device memory of the size above, and points the weights at it. */
bool model_load_vectors(struct model *model, struct device *device, void *memory, struct error *err);
bool model_load_matrices(struct model *model, struct gpu *gpu, struct pool *pool, void *memory, struct error *err);
void model_map_matrices(struct model *model);
