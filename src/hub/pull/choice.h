/* Which of a repository's files make the model that was asked for. It only reads names and marks `chosen`. */
#pragma once

#include "format/file_name.h"
#include "hub/pull/listing.h"

/* Projectors, drafters, side-cars and importance matrices do not count. */
bool hub_has_gguf_model(const struct hub_listing *listing);

/* Marks one GGUF file or all shards of a set, and returns the first. `quant` is a label such as Q4_K_M, a file's name,
 * or NULL for the default. On failure the message lists the choices. */
const struct hub_file *hub_choose_gguf(struct hub_listing *listing, const char *repository, const char *quant,
                                       struct error *err);

/* Marks only the side-car that loading `model` would take. False if there is none. */
bool hub_choose_sidecar(struct hub_listing *listing, const char *model, enum file_role role);

/* Marks only the small files that conversion reads. */
void hub_choose_descriptions(struct hub_listing *listing);

/* Marks only the safetensors, and returns how many. */
size_t hub_choose_weights(struct hub_listing *listing);
