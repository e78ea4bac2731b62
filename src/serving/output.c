#include "serving/output.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "serving/sampler.h"

static void fill_real(double *setting, const struct gguf *gguf, const char *key, double low, double high, double usual)
{
    if (!isnan(*setting))
        return;
    double value;
    *setting = gguf_real(gguf_find(gguf, key), 0, &value) && value >= low && value <= high ? value : usual;
}

static void fill_int(int *setting, const struct gguf *gguf, const char *key, int usual)
{
    if (*setting != OPTION_AUTO)
        return;
    int64_t value;
    *setting = gguf_integer(gguf_find(gguf, key), 0, &value) && value >= 0 && value <= INT_MAX ? (int)value : usual;
}

static struct sampling complete_sampling(struct sampling s, const struct gguf *gguf)
{
    fill_real(&s.temperature, gguf, "general.sampling.temp", 0, MAX_TEMPERATURE, 0.7);
    fill_int(&s.top_k, gguf, "general.sampling.top_k", 40);
    fill_real(&s.top_p, gguf, "general.sampling.top_p", 0, 1, 0.95);
    fill_real(&s.min_p, gguf, "general.sampling.min_p", 0, 1, 0);
    fill_real(&s.repeat_penalty, gguf, "general.sampling.penalty_repeat", MIN_REPEAT_PENALTY, MAX_REPEAT_PENALTY, 1);
    fill_int(&s.repeat_last_n, gguf, "general.sampling.penalty_last_n", 64);
    if (s.seed == OPTION_AUTO) {
        struct timespec now;
        timespec_get(&now, TIME_UTC);
        s.seed = (now.tv_sec * 1000000000 + now.tv_nsec) ^ (int64_t)getpid() << 40;
    }
    return s;
}

static bool is_end_token(const struct writer *writer, int32_t id)
{
    if (writer->tokenizer)
        return tokenizer_ends_reply(writer->tokenizer, id);
    int64_t eos;
    return gguf_integer(gguf_find(engine_info(writer->engine)->gguf, "tokenizer.ggml.eos_token_id"), 0, &eos) &&
           eos == id;
}

static bool is_stop_token(const struct writer *writer, int32_t id)
{
    const struct token_list *stops = &writer->task->request.stop_tokens;
    for (size_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}

static bool ends_reply(const struct writer *writer, int32_t id)
{
    return is_stop_token(writer, id) || (!writer->task->request.reply.ignore_eos && is_end_token(writer, id));
}

static bool set_biases(struct writer *writer, struct error *err)
{
    const struct generation *request = &writer->task->request;
    if (writer->task->result.generated >= (size_t)request->min_tokens)
        return sampler_set_biases(writer->sampler, request->biases, request->bias_count, err);
    struct buffer biases = {0};
    buffer_append(&biases, request->biases, request->bias_count * sizeof *request->biases);
    for (int32_t id = 0; id < engine_info(writer->engine)->vocabulary; id++)
        if (ends_reply(writer, id))
            buffer_append(&biases, &(struct logit_bias){id, -INFINITY}, sizeof(struct logit_bias));
    writer->early_biases = (struct logit_bias *)biases.data;
    if (biases.failed)
        return error_no_memory(err, "the logit biases");
    return sampler_set_biases(writer->sampler, writer->early_biases, biases.length / sizeof(struct logit_bias), err);
}

void writer_open(struct writer *writer, struct engine *engine, struct task *task)
{
    const struct engine_info *info = engine_info(engine);
    const struct sampling sampling = complete_sampling(task->request.reply.sampling, info->gguf);
    struct error no_tokenizer, err;
    *writer = (struct writer){
        .engine = engine,
        .task = task,
        .tokenizer = engine_tokenizer(engine, &no_tokenizer),
        .sampler = sampler_create(&sampling, info->vocabulary, &err),
        .text = {.stops = &task->request.reply.stops},
    };
    if (writer->sampler && set_biases(writer, &err))
        sampler_skip_prompt(writer->sampler, task->request.prompt.count);
    else
        writer_fail(writer, &err);
}

void writer_close(struct writer *writer)
{
    reply_text_free(&writer->text);
    sampler_destroy(writer->sampler);
    free(writer->early_biases);
}

void writer_finish(struct writer *writer, enum finish reason)
{
    writer->task->result.finish = reason;
    writer->over = true;
}

void writer_fail(struct writer *writer, const struct error *cause)
{
    writer->task->failure = *cause;
    writer->over = writer->failed = true;
}

static size_t tokens_allowed(const struct writer *writer)
{
    const int limit = writer->task->request.reply.max_tokens;
    return limit == OPTION_AUTO ? SIZE_MAX : (size_t)limit - writer->task->result.generated;
}

static size_t context_left(const struct writer *writer)
{
    const size_t context = (size_t)engine_info(writer->engine)->context;
    return context - MIN(context, writer->task->request.prompt.count + writer->task->result.generated);
}

size_t writer_room(const struct writer *writer)
{
    return MIN(tokens_allowed(writer), context_left(writer));
}

/* Adds the sampled token to the text, and decides whether it is the last. */
static bool append_next(struct writer *writer, struct error *err)
{
    writer->task->result.generated++;
    const bool ends = ends_reply(writer, writer->next);
    if (ends)
        writer_finish(writer, FINISH_END_TOKEN);
    else if (tokens_allowed(writer) == 0)
        writer_finish(writer, FINISH_MAX_TOKENS);
    else if (context_left(writer) == 0)
        writer_finish(writer, FINISH_CONTEXT_FULL);

    const struct tokenizer *tokenizer = writer->tokenizer;
    const struct gguf_string piece = tokenizer ? tokenizer_piece(tokenizer, writer->next) : (struct gguf_string){0};
    const bool markup =
        ends || is_end_token(writer, writer->next) || (tokenizer && tokenizer_is_control(tokenizer, writer->next));
    if (!(markup ? reply_text_add_markup : reply_text_add)(&writer->text, piece.data, piece.length, writer->over, err))
        return false;
    if (writer->text.stopped)
        writer_finish(writer, FINISH_STOP_STRING);
    return writer->task->result.generated != (size_t)writer->task->request.min_tokens || set_biases(writer, err);
}

static bool sample_next(struct writer *writer, const float *logits, const struct token_list *history, struct error *err)
{
    const struct guide *guide = &writer->task->request.guide;
    if (!guide->allows) {
        writer->next = sampler_pick(writer->sampler, logits, history);
        return true;
    }
    const int32_t id = sampler_pick_guided(writer->sampler, logits, history, guide);
    if (id < 0)
        return error_set(err, ERROR_USAGE,
                         "the model has no token that continues the required format; relax the schema");
    writer->next = id;
    return guide->advance(guide->context, id, err);
}

double writer_advance(struct writer *writer, int row, const struct token_list *history)
{
    const struct generation *request = &writer->task->request;
    struct error err;
    const float *logits = engine_logits(writer->engine, row, &err);
    const double sampling_started = clock_seconds();
    if (logits)
        sampler_give_maxima(writer->sampler, logits, engine_block_maxima(writer->engine, logits));
    if (!logits || !sample_next(writer, logits, history, &err) || !append_next(writer, &err)) {
        writer_fail(writer, &err);
        return 0;
    }
    writer->task->result.sampling_seconds += clock_seconds() - sampling_started;
    if (request->on_logprobs) {
        const struct logprobs logprobs = sampler_logprobs(writer->sampler, logits, writer->next, request->top_logprobs);
        request->on_logprobs(request->context, &logprobs);
    }
    if (!request->on_token)
        return 0;
    const double started = clock_seconds();
    const bool stops = writer->tokenizer && is_stop_token(writer, writer->next);
    const int32_t id = stops ? tokenizer_eos(writer->tokenizer) : writer->next;
    if (!request->on_token(request->context, id, writer->text.text.data, writer->text.ready) && !writer->over)
        writer_finish(writer, FINISH_CANCELLED);
    return clock_seconds() - started;
}
