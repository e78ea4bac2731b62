/* Whether there are enough different items for a unique array, and enough different keys for an object. Each count is
 * a lower bound, so what is said to fit can be written. `room` is the nesting that a part may use. */
#pragma once

#include "chat/constraint/grammar.h"

bool variety_fills_array(struct region *region, const struct array_rule *array, int room);

/* Sets the supply of each kind of other members, which variety_fills_object needs. */
void variety_count_supplies(struct region *region, struct object_rule *object);
bool variety_fills_object(struct region *region, const struct object_rule *object, int room);
