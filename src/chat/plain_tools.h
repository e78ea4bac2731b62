/* Tools for templates that leave them out: Granite 3's lists tools but drops past calls, and many know nothing of
 * tools. What the template would lose is written into the messages' text. */
#pragma once

#include "chat/template.h"

/* Changes `messages`, and adds to `markup` (see jinja.h). Fails only for want of memory. */
bool plain_tools_write(const struct chat_template *template, const json_t *tools, json_t *messages, json_t *markup);
