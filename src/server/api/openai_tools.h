/* OpenAI's tools. The model sees each as a function with a name of its own, and the reader's `forms` tell the reply how
 * the client declared it. */
#pragma once

#include "server/api/tools.h"

/* The one parameter of a custom tool, which takes free text. */
#define CUSTOM_INPUT "input"

/* The calls of a typed tool are items of a type of their own. */
struct typed_call {
    const char *item_type;
    const char *member; /* that holds the arguments, as an object */
    const char *blank;  /* the arguments while they are not yet known */
};

/* By the type of a tool or of its calls. NULL for any other. */
const struct typed_call *openai_find_typed_call(const char *type, const char **tool_type);

/* An item_fn for a tool of Responses, and one for a tool of chat completions. */
bool openai_read_tool(struct reader *reader, json_t *tool, struct error *err);
bool openai_read_chat_tool(struct reader *reader, json_t *tool, struct error *err);

/* Calls `visit` with the name of each tool that a reference such as {type, name, namespace} stands for. A hosted tool
 * is left out. */
typedef bool tool_name_fn(struct reader *reader, const char *name, struct error *err);
bool openai_each_named(struct reader *reader, const json_t *reference, tool_name_fn *visit, struct error *err);

/* Needs all the tools. */
bool openai_read_tool_choice(struct reader *reader, const json_t *body, struct error *err);

/* A new JSON string with the name that the model sees. `namespace` may be NULL. */
json_t *openai_flat_name(const char *namespace, const char *name);

/* A new JSON string with the text that a call's arguments give a custom tool. */
json_t *openai_custom_input(const struct buffer *arguments);
