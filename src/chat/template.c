#include "chat/template.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

static bool find_source(const struct gguf *gguf, struct gguf_string *source)
{
    return gguf_text(gguf_find(gguf, "tokenizer.chat_template"), 0, source) && source->length > 0;
}

bool chat_has_template(const struct gguf *gguf)
{
    return find_source(gguf, &(struct gguf_string){0});
}

static bool mentions(const struct chat_template *template, const char *text)
{
    return text_find_bytes(template->source.data, template->source.length, text, strlen(text)) != NULL;
}

bool chat_template_open(struct chat_template *template, const struct gguf *gguf, const struct tokenizer *tokenizer,
                        struct error *err)
{
    *template = (struct chat_template){.tokenizer = tokenizer};
    if (!find_source(gguf, &template->source))
        return error_set(err, ERROR_BAD_MODEL, "%s has no chat template; give it plain text, or use an instruct model",
                         gguf_path(gguf));
    const size_t mark = strlen(BYTE_ORDER_MARK);
    if (template->source.length >= mark && memcmp(template->source.data, BYTE_ORDER_MARK, mark) == 0)
        template->source = (struct gguf_string){template->source.data + mark, template->source.length - mark};
    template->lists_tools = mentions(template, "tools");
    template->writes_calls = mentions(template, "tool_calls");
    template->call_form = mentions(template, FUNCTION_OPEN)    ? CALLS_XML
                          : mentions(template, CALL_LIST_OPEN) ? CALLS_LIST
                                                               : CALLS_JSON;
    template->call_open =
        tokenizer_find_special(tokenizer, template->call_form == CALLS_LIST ? CALL_LIST_OPEN : CALL_OPEN);
    template->think_open = tokenizer_find_special(tokenizer, THINK_OPEN);
    template->think_close = tokenizer_find_special(tokenizer, THINK_CLOSE);
    if (template->think_open < 0 || template->think_close < 0)
        template->think_open = template->think_close = -1;
    return true;
}

static bool knows_effort(const struct chat_template *template, int effort)
{
    if (effort < EFFORT_MINIMAL || effort > EFFORT_MAX)
        return false;
    for (const char *quote = "'\""; *quote; quote++) {
        char literal[16];
        snprintf(literal, sizeof literal, "%c%s%c", *quote, effort_name((enum effort)effort), *quote);
        if (mentions(template, literal))
            return true;
    }
    return false;
}

const char *chat_template_effort(const struct chat_template *template, enum effort effort)
{
    if (effort == EFFORT_DEFAULT || !mentions(template, "reasoning_effort"))
        return NULL;
    for (int distance = 0; distance < EFFORT_MAX; distance++) {
        if (knows_effort(template, (int)effort + distance))
            return effort_name(effort + distance);
        if (knows_effort(template, (int)effort - distance))
            return effort_name(effort - distance);
    }
    return NULL;
}
