/* The tools of a request. The model sees each as a function: at the top of the prompt, or, so that the cache still
 * serves the prompt, at the place in the conversation where it was found or added. */
#pragma once

#include "server/api/reader.h"

/* Declares {name, description, SCHEMA_FIELD, input_examples, strict, defer_loading}, under `name` unless it is NULL. */
bool tools_add(struct reader *reader, const json_t *tool, const char *name, const char *schema_field,
               struct error *err);

/* A tool that the client runs, but of which it sends only the type, since the provider's models know the rest. */
struct typed_tool {
    const char *type, *description, *schema;
};
#define JSON_TEXT(...) #__VA_ARGS__
bool tools_add_typed(struct reader *reader, const json_t *tool, const char *name, const struct typed_tool *typed,
                     struct error *err);

/* For a tool that runs on a provider's machines, or that needs a model that sees. */
void tools_leave_out(struct reader *reader, const json_t *tool);
bool tools_refuse_left_out(const char *name, struct error *err);

/* Appends the definition of a tool that a search has found. */
bool tools_describe(struct reader *reader, const char *name, struct buffer *text, struct error *err);

/* Calls `read` for an item that adds or removes tools in mid-conversation, and adds what it announces as a note. */
bool tools_read_change(struct reader *reader, json_t *item, item_fn *read, struct error *err);
bool tools_offer(struct reader *reader, const char *name, struct error *err);
bool tools_withdraw(struct reader *reader, const char *name, struct error *err);
void tools_withdraw_all(struct reader *reader);

/* Shows the deferred tools at the top, for a request in which nothing could find them. */
void tools_list_deferred(struct reader *reader);

/* Once the tools and the choice among them are read. */
bool tools_finish(struct reader *reader, struct error *err);
