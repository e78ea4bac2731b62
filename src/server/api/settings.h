/* The fields that say how the model thinks and what form its answer has. Each API takes all of their names. */
#pragma once

#include "server/api/reader.h"

/* Sets the conversation's schema, in place of any that it had. */
bool settings_read_schema(struct reader *reader, const json_t *body, struct error *err);

/* Leaves what `body` does not mention as it is. */
bool settings_read_thinking(const json_t *body, struct conversation *conversation, struct error *err);

/* Where the reply begins, and how many calls it may have. Needs the messages. */
bool settings_read_turn(const json_t *body, struct conversation *conversation, struct error *err);
