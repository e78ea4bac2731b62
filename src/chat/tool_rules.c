#include "chat/tool_rules.h"

bool tools_take_calls(const struct conversation *conversation)
{
    if (!conversation->functions || conversation->tool_choice == TOOLS_NONE)
        return false;
    json_t *allowed = conversation->allowed_tools;
    for (void *tool = json_object_iter(allowed); tool; tool = json_object_iter_next(allowed, tool))
        if (conversation_find_tool(conversation, json_object_iter_key(tool)))
            return true;
    return !allowed;
}

bool tools_allow(const struct conversation *conversation, const char *name)
{
    return !conversation->allowed_tools || json_object_get(conversation->allowed_tools, name);
}

bool tools_is_strict(const struct conversation *conversation, const char *name)
{
    return json_object_get(conversation->strict_tools, name) != NULL;
}
