/* Published models that Strata runs, and which of them a machine can hold. It goes by their sizes alone; `strata plan`
 * has the last word once the file is there. */
#pragma once

#include <stddef.h>

struct known_model {
    const char *title;
    const char *name; /* OWNER/REPO:QUANT */

    /* In bytes. The first two count the draft layer, where a download brings one. */
    double download, experts;
    double dense; /* without the tables that stay in the file */
};

/* What a card with this much free has left for weights, after the driver, the state, a context and a prompt's buffers.
 */
size_t catalogue_vram_for_weights(size_t free);

/* The free disk that getting it takes; 0 if it has been downloaded. */
size_t catalogue_disk_needed(const struct known_model *model);

/* The largest that can be had and then runs without reading the disk, or NULL. `vram` is for weights, over all cards;
 * with 0 the model must fit in RAM alone. */
const struct known_model *catalogue_largest_within(size_t ram, size_t vram, size_t disk);
