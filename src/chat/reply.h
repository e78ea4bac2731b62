/* One reply to a conversation: prepares the generation, and turns its tokens into events.
 *
 *     reply_open, then for each token of the generation reply_add_token, then reply_end and reply_close. */
#pragma once

#include "chat/call_guard.h"
#include "serving/request.h"

/* Start from {.parser = {.template, .conversation, .on_event, .context}}, all of which must outlive the reply. */
struct reply {
    struct reply_parser parser; /* also has what was found: calls, reasoning tokens, the stop string */
    bool token_is_text;         /* the last one that was added */

    struct token_list prompt;
    struct logit_bias *biases;
    struct constraint *constraint;
    struct call_guard *guard;
};

/* Gives `request`, whose reply options and biases are set, its prompt and its guide, and takes over its stop strings.
 * `trie` may be NULL unless the conversation has a schema, tools or a thinking budget. */
bool reply_open(struct reply *reply, const struct token_trie *trie, struct generation *request, struct error *err);

/* For generation.on_token: returns false once the reply wants no more. */
bool reply_add_token(struct reply *reply, int32_t id);

/* Sends the last events. If the reply itself ended the generation, changes `finish` from FINISH_CANCELLED to why. */
bool reply_end(struct reply *reply, struct generation_result *result, struct error *err);

/* Call it whether or not reply_open succeeded. */
void reply_close(struct reply *reply);
