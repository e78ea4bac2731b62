/* Which tools a conversation lets its reply call, and which of those are held to their schemas. */
#pragma once

#include "chat/conversation.h"

/* Whether the reply may make any call. */
bool tools_take_calls(const struct conversation *conversation);

/* Without a list of allowed tools any name is allowed, since it is for the client to refuse an unknown one. */
bool tools_allow(const struct conversation *conversation, const char *name);

bool tools_is_strict(const struct conversation *conversation, const char *name);
