/* The text or the token ids that a command was given. */
#pragma once

#include "base/buffer.h"
#include "base/numbers.h"
#include "base/options.h"
#include "format/tokenizer.h"

/* As much as the server takes in a request. */
#define MOST_PROMPT_BYTES (32 * MIB)

/* Exactly one of --prompt, --file and --tokens must be there. */
bool input_check_one(const struct options *options, struct error *err);

/* Fills an empty buffer with --prompt, or with --file less its byte order mark and of at most `limit` bytes. */
bool input_read_text(const struct options *options, size_t limit, struct buffer *text, struct error *err);

/* The same for a prompt. A file's lines end in LF, whatever system saved it. */
bool input_read_prompt(const struct options *options, struct buffer *text, struct error *err);

/* Appends a file's ids, which white space separates. A list with a limit is a prompt. */
bool input_read_tokens(const char *path, struct token_list *tokens, struct error *err);

/* Refuses, before a long load, a prompt that is empty or longer than --ctx. The engine's plan does so for `auto`. */
bool input_check_length(struct options *options, const struct token_list *prompt, struct error *err);
