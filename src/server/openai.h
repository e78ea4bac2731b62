/* What OpenAI's endpoints have in common: errors, sampling fields, usage, and llama-server's timings. */
#pragma once

#include "engine/generate.h"
#include "server/http.h"

/* A JSON string of any bytes: those that are not UTF-8 become U+FFFD. */
json_t *openai_text(const char *text);

/* `code` may be NULL. */
json_t *openai_error(enum http_status status, const char *code, const char *message);
void openai_send_error(struct http_request *request, enum http_status status, const char *code, const char *message);

/* Lays the request's fields over the server's `defaults`. Stop strings are borrowed from `body`. */
bool openai_read_reply_options(const json_t *body, const struct options *defaults, struct reply_options *reply,
                               struct error *err);

const char *openai_finish_reason(const struct generation_result *result);
json_t *openai_usage(const struct generation_result *result);
json_t *openai_timings(const struct engine_info *info, const struct generation_result *result);
