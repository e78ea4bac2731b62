/* The safetensors of a checkpoint, in one file or several. Opening checks every entry against its file, and touches no
 * tensor data. */
#pragma once

#include "base/file.h"
#include "format/quant.h"

#define SAFETENSORS_INDEX "model.safetensors.index.json"
#define SAFETENSORS_SINGLE "model.safetensors"

struct safetensor {
    char *name;
    char dtype[16];         /* as the file spells it */
    size_t values, columns; /* in all, and along the last axis */
    const struct mapped_file *file;
    const uint8_t *data; /* in the file's mapping */
    size_t bytes;
};

struct safetensors {
    struct mapped_file *files;
    size_t file_count;
    struct safetensor *tensors;
    size_t count;
};

/* Close `set` even if opening fails. */
bool safetensors_open(struct safetensors *set, const char *folder, struct error *err);
void safetensors_close(struct safetensors *set);

/* Succeeds if the tensor holds `values` floats of a type that can be read. */
bool safetensor_float_type(const struct safetensor *tensor, enum quant_type *type, struct error *err);
