/* Keys of the GGUF ecosystem that change a model's arithmetic and that Strata does not apply. A file may have one only
 * with a value that changes nothing. Any key that is not listed is taken for a label. */
#pragma once

#include "model/config.h"
#include "model/metadata.h"

/* Rejects the first such key. `config` holds what was read from the same model. */
void reject_unapplied_keys(struct metadata *keys, const struct model_config *config);
