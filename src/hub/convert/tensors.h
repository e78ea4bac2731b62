/* Carries out a plan on a few threads, a batch of rows at a time, so that memory does not grow with the model. */
#pragma once

#include "base/disk.h"
#include "hub/convert/plan.h"

/* Writes each recipe's tensor at `data_start` plus its offset. */
bool convert_tensors(const struct conversion_plan *plan, const struct new_file *output, size_t data_start,
                     struct error *err);
