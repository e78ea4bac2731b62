/* Brings a step's embeddings and n-gram rows from the model's files to its device. A chunk's n-gram rows take a while,
 * so they are read while the layers before theirs run, and the disk is asked for them a chunk ahead. */
#pragma once

#include "stage/parts.h"

/* For each part, while stage->input still is the last step's. */
bool inputs_read(struct local_stage *stage, enum step_kind kind, const struct stage_part *part, size_t first_row,
                 struct error *err);

/* Before the pass's first layer, and once each of its sublayers is queued. */
void inputs_upload(struct local_stage *stage, const struct pass *pass);
void inputs_follow_sublayer(struct local_stage *stage, const struct pass *pass, int sublayer);

/* After a chunk. Fails if its rows could not be read. */
bool inputs_conclude(const struct local_stage *stage, struct error *err);
