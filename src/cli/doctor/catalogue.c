#include "cli/doctor/catalogue.h"

#include <stdbool.h>

#include "base/numbers.h"
#include "hub/pull.h"

#define WORKING_VRAM (2 * GIB)

/* For buffers, and for the rest of the system. */
#define MOST_WORKING_RAM (4 * GIB)

/* For the small model's conversion, and for the rest of the system. */
#define WORKING_DISK (2 * GIB)

#define FLASH_NEXT "Qwen3.8-Flash-Next (125B)"
#define FLASH_NEXT_UNSLOTH "unsloth/Qwen3.8-Flash-Next-GGUF:"
#define FLASH_NEXT_ISTA "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF:"
#define QWEN_35B "Qwen3.6-35B-A3B"
#define QWEN_35B_UNSLOTH "unsloth/Qwen3.6-35B-A3B-MTP-GGUF:"

/* The side-car in Unsloth's repository, which is nearly all experts. */
#define SIDECAR 2.8e9

/* The largest first. */
static const struct known_model models[] = {
    {FLASH_NEXT, FLASH_NEXT_UNSLOTH "Q8_0", 188.2e9 + SIDECAR, 128.35e9 + SIDECAR, 4.83e9},
    {FLASH_NEXT, FLASH_NEXT_UNSLOTH "UD-Q6_K_XL", 169.2e9 + SIDECAR, 109.25e9 + SIDECAR, 4.83e9},
    {FLASH_NEXT, FLASH_NEXT_UNSLOTH "UD-Q5_K_XL", 158.3e9 + SIDECAR, 98.37e9 + SIDECAR, 4.83e9},
    {FLASH_NEXT, FLASH_NEXT_UNSLOTH "UD-Q4_K_XL", 111.3e9 + SIDECAR, 77.02e9 + SIDECAR, 4.83e9},
    {FLASH_NEXT, FLASH_NEXT_UNSLOTH "UD-IQ4_XS", 93.7e9 + SIDECAR, 59.52e9 + SIDECAR, 4.68e9},
    {FLASH_NEXT, FLASH_NEXT_ISTA "IQ3_S", 83.6e9, 50.29e9, 4.18e9},
    {FLASH_NEXT, FLASH_NEXT_ISTA "IQ3_XXS", 75.8e9, 42.91e9, 3.84e9},
    {FLASH_NEXT, FLASH_NEXT_ISTA "IQ2_XS", 68.0e9, 35.45e9, 3.42e9},
    {FLASH_NEXT, FLASH_NEXT_ISTA "Q2_0", 66.4e9, 33.97e9, 3.37e9},
    {QWEN_35B, QWEN_35B_UNSLOTH "Q8_0", 37.8e9, 35.1e9, 2.14e9},
    {QWEN_35B, QWEN_35B_UNSLOTH "UD-Q6_K_XL", 32.6e9, 29.9e9, 2.14e9},
    {QWEN_35B, QWEN_35B_UNSLOTH "UD-Q4_K_XL", 22.9e9, 20.2e9, 2.14e9},
    {"Granite 3.1 1B-A400M", "ibm-granite/granite-3.1-1b-a400m-instruct:Q8_0", 2.7e9, 1.28e9, 0.14e9},
};

size_t catalogue_vram_for_weights(size_t free)
{
    return free - MIN(free, WORKING_VRAM);
}

size_t catalogue_disk_needed(const struct known_model *model)
{
    return hub_has_model(model->name) ? 0 : (size_t)model->download + WORKING_DISK;
}

static bool fits(const struct known_model *model, double ram, double vram)
{
    if (vram == 0)
        return model->dense + model->experts <= ram;
    return model->dense + (model->experts <= ram ? 0 : model->experts) <= vram;
}

const struct known_model *catalogue_largest_within(size_t ram, size_t vram, size_t disk)
{
    const size_t ram_for_weights = ram - MIN(ram / 4, MOST_WORKING_RAM);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (fits(&models[i], (double)ram_for_weights, (double)vram) && catalogue_disk_needed(&models[i]) <= disk)
            return &models[i];
    return NULL;
}
