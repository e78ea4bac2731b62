/* The tools of Anthropic's Messages API. */
#pragma once

#include "server/api/tools.h"

bool anthropic_read_tools(struct reader *reader, const json_t *body, struct error *err);

/* An item_fn for a block of the type tool_addition or tool_removal. */
bool anthropic_read_tool_change(struct reader *reader, json_t *block, struct error *err);

bool anthropic_read_tool_choice(const json_t *body, struct conversation *conversation, struct error *err);
