/* Chooses the next token. The choice depends only on the settings, the logits and the tokens so far: the random
 * numbers are keyed by seed, position and token id, so no earlier call leaves a trace. */
#pragma once

#include "base/options.h"
#include "format/token_list.h"

struct sampler;

/* Every field of `settings` must be filled in. */
struct sampler *sampler_create(const struct sampling *settings, int vocabulary, struct error *err);
void sampler_destroy(struct sampler *sampler);

/* Applies the penalties, the temperature, top-k, top-p and min-p, in that order, and draws. Of equal logits the lowest
 * id ranks first, and a NaN ranks last. The ids in `history` must be in the vocabulary. */
int32_t sampler_pick(struct sampler *sampler, const float *logits, const struct token_list *history);
