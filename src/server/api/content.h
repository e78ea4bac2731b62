/* The pieces of a conversation that the APIs spell alike. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "chat/conversation.h"

/* Appends a string, a part, or an array of parts; NULL is empty. The model reads only text, so any other part becomes a
 * note that it was left out: an error would come back on every later turn. */
bool content_read(struct conversation *conversation, const json_t *content, struct buffer *text, struct error *err);

/* Adds a message whose role is as the client wrote it. */
bool content_add_message(struct conversation *conversation, const char *role, const json_t *content, struct error *err);
bool content_add_reasoning(struct conversation *conversation, const json_t *content, struct error *err);
bool content_add_result(struct conversation *conversation, const char *id, const json_t *content, struct error *err);

/* `arguments` is an object, or its JSON text. */
void content_add_call(struct conversation *conversation, const char *id, const char *name, json_t *arguments);

/* Declares {name, description, SCHEMA_FIELD, strict, defer_loading}, under `name` if that is not NULL. */
bool content_add_tool(struct conversation *conversation, const json_t *tool, const char *name, const char *schema_field,
                      struct error *err);

/* Calls `read` for each item of the array `name`, which must be objects. An error says which item it was. */
typedef bool item_fn(void *context, json_t *item, struct error *err);
bool content_read_each(const json_t *object, const char *name, item_fn *read, void *context, struct error *err);
