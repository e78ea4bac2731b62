/* Between an engine's options and the greetings of the link. */
#pragma once

#include "engine/plan/plan.h"
#include "link/protocol.h"

/* Fills in the model, by which the two sides tell that they have the same. */
bool terms_name_model(struct greeting *greeting, const struct model *model, struct error *err);

struct terms terms_of_driver(const struct plan *plan, const struct options *options);
struct terms terms_of_stage(const struct options *options);

/* Gives a stage's options what its driver has settled, and checks it as any option. They borrow from `terms`. */
bool terms_adopt(const struct terms *terms, struct options *options, struct error *err);
