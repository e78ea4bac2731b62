/* One reply as it is written: samples each token, hands it to the caller, and decides when the reply ends. */
#pragma once

#include "serving/reply_text.h"
#include "serving/request.h"

struct writer {
    struct engine *engine;
    struct task *task;
    const struct tokenizer *tokenizer; /* NULL if the model has none that we can use */
    struct sampler *sampler;
    struct logit_bias *early_biases; /* the request's, and those that forbid an end before min_tokens; or NULL */
    struct reply_text text;
    int32_t next; /* sampled, and not yet fed */
    bool over, failed;
};

/* A failure here and below is recorded in the task, and ends the reply. writer_close is needed in any case. */
void writer_open(struct writer *writer, struct engine *engine, struct task *task);
void writer_close(struct writer *writer);

/* Writes the token that follows `history`, from a row of the engine's last step. Returns the time in the callback. */
double writer_advance(struct writer *writer, int row, const struct token_list *history);

/* The most tokens that the reply may still get. */
size_t writer_room(const struct writer *writer);

void writer_finish(struct writer *writer, enum finish reason);
void writer_fail(struct writer *writer, const struct error *cause);
