/* The messages of a conversation, as far as the APIs spell them alike. */
#pragma once

#include "server/api/reader.h"

/* Appends a string, a part, or an array of parts; NULL is empty. The model reads only text, so a picture or a file
 * becomes a note that it was left out, and a part of another type is shown as JSON. */
bool content_read(struct reader *reader, const json_t *content, struct buffer *text, struct error *err);
void content_note_attachment(struct reader *reader, const char *type, struct buffer *text);

/* Appends an item that has no form of its own in a chat template, as JSON without its ids and its opaque data. */
void content_read_as_json(struct reader *reader, json_t *item, struct buffer *text);

/* Adds the text that has been read as a message whose role is as the client wrote it, and frees it. */
bool content_add_text(struct reader *reader, const char *role, struct buffer *text, struct error *err);
bool content_add_result_text(struct reader *reader, const char *id, struct buffer *text, struct error *err);

/* These read the content too. */
bool content_add_message(struct reader *reader, const char *role, const json_t *content, struct error *err);
bool content_add_reasoning(struct reader *reader, const json_t *content, struct error *err);
bool content_add_result(struct reader *reader, const char *id, const json_t *content, struct error *err);

/* `arguments` is an object, or its JSON text. */
void content_add_call(struct reader *reader, const char *id, const char *name, json_t *arguments);

/* Once all is read, refuses a newest message of the user that the model cannot read in full. Anywhere else the note
 * must do, since an error would come back on every later turn. */
bool content_check_newest(const struct reader *reader, struct error *err);
