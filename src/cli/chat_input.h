/* What the user of `strata chat` writes: edited with a history on a terminal, and line by line from a pipe. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct chat_input;

/* `history` is the value of --history. Only one may be open. */
struct chat_input *chat_input_open(const char *history, struct error *err);
void chat_input_close(struct chat_input *input);
bool chat_input_is_terminal(const struct chat_input *input);

/* Replaces `message` by the next one that is not blank, or by nothing at the end of the input. On a terminal, the
 * next Ctrl-C then sets interrupt_received. */
bool chat_input_read(struct chat_input *input, struct buffer *message, struct error *err);
