#include "engine/generate.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "engine/reply_text.h"
#include "engine/sampler.h"

struct generator {
    struct engine *engine;
    const struct generation *request;
    const struct tokenizer *tokenizer; /* NULL if the model has none that we can use */
    struct sampler *sampler;
    struct reply_text text;
    struct generation_result *result;
    int32_t next; /* sampled, and not yet fed */
    bool finished;
};

static void fill_real(double *setting, const struct gguf *gguf, const char *key, const char *option, double usual)
{
    if (!isnan(*setting))
        return;
    const struct option_row *row = option_find(OPTIONS_REPLY, option);
    double value;
    *setting = gguf_real(gguf_find(gguf, key), 0, &value) && value >= row->low && value <= row->high ? value : usual;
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
    fill_real(&s.temperature, gguf, "general.sampling.temp", "temp", 0.7);
    fill_int(&s.top_k, gguf, "general.sampling.top_k", 40);
    fill_real(&s.top_p, gguf, "general.sampling.top_p", "top-p", 0.95);
    fill_real(&s.min_p, gguf, "general.sampling.min_p", "min-p", 0);
    fill_real(&s.repeat_penalty, gguf, "general.sampling.penalty_repeat", "repeat-penalty", 1);
    fill_int(&s.repeat_last_n, gguf, "general.sampling.penalty_last_n", 64);
    if (s.seed == OPTION_AUTO) {
        struct timespec now;
        timespec_get(&now, TIME_UTC);
        s.seed = (now.tv_sec * 1000000000 + now.tv_nsec) ^ (int64_t)getpid() << 40;
    }
    return s;
}

bool generate_check_length(size_t count, int context, struct error *err)
{
    if (count == 0)
        return error_set(err, ERROR_USAGE, "the prompt is empty; give at least one token");
    if (count > (size_t)context)
        return error_set(err, ERROR_USAGE,
                         "the prompt has %zu tokens, but the context holds %d; shorten it or raise --ctx", count,
                         context);
    return true;
}

bool generate_check_prompt(const struct engine_info *info, const struct token_list *prompt, struct error *err)
{
    return generate_check_length(prompt->count, info->context, err) &&
           token_list_check(prompt, (size_t)info->vocabulary, err);
}

/* Feeds tokens in one step, samples the next unless more are `upcoming`, and charges both to `phase`. */
static bool advance(struct generator *g, struct phase *phase, const int32_t *tokens, int count, size_t upcoming,
                    struct error *err)
{
    const double started = clock_seconds();
    if (!engine_step(g->engine, tokens, count, upcoming, err))
        return false;
    if (!upcoming) {
        const struct token_list *history = engine_tokens(g->engine);
        const float *logits = engine_logits(g->engine, count - 1, err);
        if (!logits)
            return false;
        g->next = sampler_pick(g->sampler, logits, history);
    }
    phase->tokens += (size_t)count;
    phase->seconds += clock_seconds() - started;
    return true;
}

static bool finish(struct generator *g, enum finish reason)
{
    g->result->finish = reason;
    g->finished = true;
    return true;
}

/* The prompt's last token is always fed again, for its logits. */
static size_t reusable_prefix(const struct token_list *held, const struct token_list *prompt)
{
    const size_t most = MIN(held->count, prompt->count - 1);
    size_t count = 0;
    while (count < most && held->ids[count] == prompt->ids[count])
        count++;
    return count;
}

static bool read_prompt(struct generator *g, struct error *err)
{
    const struct generation *request = g->request;
    const struct token_list *prompt = &request->prompt;
    const size_t reusable = request->reuse_prefix ? reusable_prefix(engine_tokens(g->engine), prompt) : 0;
    g->result->cached = engine_truncate(g->engine, reusable);
    for (size_t done = g->result->cached; done < prompt->count;) {
        if (request->on_prompt && !request->on_prompt(request->context, done, prompt->count))
            return finish(g, FINISH_CANCELLED);
        const size_t count = MIN(prompt->count - done, (size_t)engine_info(g->engine)->chunk);
        if (!advance(g, &g->result->prompt, prompt->ids + done, (int)count, prompt->count - done - count, err))
            return false;
        done += count;
    }
    return request->reply.max_tokens != 0 || finish(g, FINISH_MAX_TOKENS);
}

static bool ends_reply(const struct generator *g)
{
    if (g->tokenizer)
        return tokenizer_ends_reply(g->tokenizer, g->next);
    int64_t eos;
    return gguf_integer(gguf_find(engine_info(g->engine)->gguf, "tokenizer.ggml.eos_token_id"), 0, &eos) &&
           eos == g->next;
}

/* Decides whether the sampled token is the last, and hands it to the caller. */
static bool deliver(struct generator *g, struct error *err)
{
    const struct generation *request = g->request;
    const size_t generated = ++g->result->generated;
    const bool ends = ends_reply(g);
    if (ends && !request->reply.ignore_eos)
        finish(g, FINISH_END_TOKEN);
    else if (request->reply.max_tokens != OPTION_AUTO && generated == (size_t)request->reply.max_tokens)
        finish(g, FINISH_MAX_TOKENS);
    else if (request->prompt.count + generated >= (size_t)engine_info(g->engine)->context)
        finish(g, FINISH_CONTEXT_FULL);

    struct gguf_string piece = {0};
    if (g->tokenizer && !ends && !tokenizer_is_control(g->tokenizer, g->next))
        piece = tokenizer_piece(g->tokenizer, g->next);
    if (!reply_text_add(&g->text, piece.data, piece.length, g->finished, err))
        return false;
    if (g->text.stopped)
        finish(g, FINISH_STOP_STRING);
    if (request->on_token && !request->on_token(request->context, g->next, g->text.text.data, g->text.ready) &&
        !g->finished)
        finish(g, FINISH_CANCELLED);
    return true;
}

static bool write_reply(struct generator *g, struct error *err)
{
    while (!g->finished) {
        const int32_t token = g->next;
        if (!deliver(g, err) || (!g->finished && !advance(g, &g->result->decode, &token, 1, 0, err)))
            return false;
    }
    return true;
}

/* The experts routed since `mark`, which moves on. */
static struct expert_counts experts_since(const struct engine *engine, struct expert_counts *mark)
{
    const struct expert_counts before = *mark;
    *mark = engine_expert_counts(engine);
    return (struct expert_counts){mark->hits - before.hits,
                                  mark->fetched - before.fetched,
                                  mark->computed - before.computed,
                                  mark->link_bytes - before.link_bytes,
                                  mark->link_seconds - before.link_seconds,
                                  mark->streamed_chunks - before.streamed_chunks};
}

bool generate_reply(struct engine *engine, const struct generation *request, struct generation_result *result,
                    struct error *err)
{
    const struct engine_info *info = engine_info(engine);
    *result = (struct generation_result){0};
    if (!generate_check_prompt(info, &request->prompt, err))
        return false;
    const struct sampling sampling = complete_sampling(request->reply.sampling, info->gguf);
    struct error no_tokenizer;
    struct generator g = {
        .engine = engine,
        .request = request,
        .tokenizer = engine_tokenizer(engine, &no_tokenizer),
        .sampler = sampler_create(&sampling, info->vocabulary, err),
        .text = {.stops = &request->reply.stops},
        .result = result,
    };
    struct expert_counts mark = engine_expert_counts(engine);
    const size_t disk_mark = machine_disk_bytes_read();
    bool ok = g.sampler && read_prompt(&g, err);
    result->prompt.experts = experts_since(engine, &mark);
    ok = ok && write_reply(&g, err);
    result->decode.experts = experts_since(engine, &mark);
    result->disk_bytes = machine_disk_bytes_read() - disk_mark;
    reply_text_free(&g.text);
    sampler_destroy(g.sampler);
    return ok;
}

double phase_speed(const struct phase *phase)
{
    return phase->seconds > 0 ? (double)phase->tokens / phase->seconds : 0;
}

double phase_hit_rate(const struct phase *phase)
{
    const uint64_t routed = phase->experts.hits + phase->experts.fetched + phase->experts.computed;
    return routed ? (double)phase->experts.hits / (double)routed : 0;
}

void generate_log_result(const struct engine_info *info, const struct generation_result *result)
{
    char cached[48] = "", decode[48] = "", hits[48] = "", disk[48] = "";
    if (result->cached)
        snprintf(cached, sizeof cached, " (after %zu cached)", result->cached);
    if (result->decode.tokens)
        snprintf(decode, sizeof decode, ", decode %.1f tok/s", phase_speed(&result->decode));
    if (result->decode.tokens && info->has_expert_cache)
        snprintf(hits, sizeof hits, ", expert hit rate %.1f%%", 100 * phase_hit_rate(&result->decode));
    if (result->disk_bytes >= MIB)
        snprintf(disk, sizeof disk, "; %s read from disk", size_text(result->disk_bytes).text);
    const struct expert_counts *experts = &result->prompt.experts;
    if (experts->fetched + experts->computed)
        log_info("prompt experts: %" PRIu64 " picks cached, %" PRIu64 " fetched (%s), %" PRIu64 " on the CPU; %" PRIu64
                 " chunks streamed",
                 experts->hits, experts->fetched, size_text(experts->link_bytes).text, experts->computed,
                 experts->streamed_chunks);
    log_info("prompt: %zu tokens%s, %.1f tok/s; reply: %zu tokens%s%s%s", result->prompt.tokens, cached,
             phase_speed(&result->prompt), result->generated, decode, hits, disk);
}
