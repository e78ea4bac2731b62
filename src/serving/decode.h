/* One decode step of several requests: run their next tokens and drafts as a batch, sample, commit, and draft again. */
#pragma once

#include "serving/active_request.h"

/* Each request gets at least one token, or fails; if a sequence is lost, none does either. Returns the step's seconds.
 */
double decode_step(struct engine *engine, struct draft_policy *policy, struct active_request *const *requests,
                   int count);
