/* Puts what agents send into the order that templates accept: at most one system message, and that one first. Every
 * change is local, so a conversation that grows keeps its beginning, and with it the cache. */
#pragma once

#include "chat/template.h"

/* Returns new messages, which the caller may change and must release; or NULL for want of memory. */
json_t *history_arrange(const struct chat_template *template, const json_t *messages);
