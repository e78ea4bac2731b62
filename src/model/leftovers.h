/* Every tensor of a model is either bound or known to be harmless. Any other would change the arithmetic, so the file
 * is refused. `bound` is indexed like the file's tensors, and `config` is that of the whole model. */
#pragma once

#include "model/config.h"

bool leftovers_check_trunk(const struct gguf *gguf, const bool *bound, const struct model_config *config,
                           struct error *err);
bool leftovers_check_draft_layer(const struct gguf *source, const bool *bound, const struct model_config *config,
                                 struct error *err);
