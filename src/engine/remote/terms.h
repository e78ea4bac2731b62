/* Between an engine's options and the greetings of the link. */
#pragma once

#include "engine/plan/plan.h"
#include "link/protocol.h"
#include "model/identity.h"

/* Fills in the model, by which the two sides tell that they have the same. That takes a while for a file that is new
 * here. `stop` may be NULL. */
bool terms_name_model(struct greeting *greeting, const struct model *model, struct identity *identity,
                      const atomic_bool *stop, struct error *err);

struct terms terms_of_driver(const struct plan *plan, const struct options *options);
struct terms terms_of_stage(const struct options *options);

/* Gives a stage's options what its driver has settled, and checks it as any option. They borrow from `terms`. */
bool terms_adopt(const struct terms *terms, struct options *options, struct error *err);
