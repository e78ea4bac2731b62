/* The monitor's numbers in the text format of Prometheus. */
#include "server/service.h"

struct metric {
    const char *name, *help;
    const char *alias; /* llama-server's name, which existing dashboards read */
};

// clang-format off
static const struct metric counters[TALLY_ITEMS] = {
    [TALLY_FINISHED] = {"strata_requests_finished_total", .help = "Requests that ran to their end."},
    [TALLY_CANCELLED] = {"strata_requests_cancelled_total", .help = "Requests whose client left while they ran."},
    [TALLY_FAILED] = {"strata_requests_failed_total", .help = "Requests in which the engine failed."},
    [TALLY_CACHED_TOKENS] = {"strata_cached_tokens_total", .help = "Prompt tokens that came from the conversation cache."},
    [TALLY_PROMPT_TOKENS] = {"strata_prompt_tokens_total", .help = "Prompt tokens that were read.",
                             "llamacpp:prompt_tokens_total"},
    [TALLY_PROMPT_SECONDS] = {"strata_prompt_seconds_total", .help = "Time spent reading prompts.",
                              "llamacpp:prompt_seconds_total"},
    [TALLY_REPLY_TOKENS] = {"strata_reply_tokens_total", .help = "Tokens that were written.",
                            "llamacpp:tokens_predicted_total"},
    [TALLY_DECODE_TOKENS] = {"strata_decode_tokens_total", .help = "Tokens from decode steps: all but each reply's first."},
    [TALLY_DECODE_SECONDS] = {"strata_decode_seconds_total", .help = "Time spent in decode steps.",
                              "llamacpp:tokens_predicted_seconds_total"},
    [TALLY_DRAFTED] = {"strata_drafts_total", .help = "Tokens that were guessed."},
    [TALLY_ACCEPTED] = {"strata_drafts_accepted_total", .help = "Guessed tokens that were kept."},
    [TALLY_EXPERT_HITS] = {"strata_expert_hits_total", .help = "Experts of decode steps that were in VRAM."},
    [TALLY_EXPERTS_FETCHED] = {"strata_experts_fetched_total", .help = "Experts of decode steps that crossed the link."},
    [TALLY_EXPERTS_COMPUTED] = {"strata_experts_computed_total", .help = "Experts of decode steps that the CPU computed."},
    [TALLY_DISK_BYTES] = {"strata_disk_read_bytes_total", .help = "What requests read from disk."},
};

static const struct metric
    running = {"strata_requests_running", .help = "Requests that the engine works on.", "llamacpp:requests_processing"},
    waiting = {"strata_requests_waiting", .help = "Requests in the queue.", "llamacpp:requests_deferred"},
    context = {"strata_context_tokens", .help = "The most tokens in a conversation.", NULL};
// clang-format on

static void add_heading(struct buffer *text, const char *name, const char *type, const char *help)
{
    buffer_printf(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_metric(struct buffer *text, const struct metric *metric, const char *type, double value)
{
    add_heading(text, metric->name, type, metric->help);
    buffer_printf(text, "%s %.15g\n", metric->name, value);
    if (metric->alias)
        add_metric(text, &(struct metric){.name = metric->alias, .help = metric->help}, type, value);
}

void metrics_answer(struct service *service, struct http_request *request)
{
    const struct tally total = monitor_total(&service->monitor);
    const struct queue_load load = queue_load(&service->queue);
    struct buffer text = {0};
    for (int i = 0; i < TALLY_ITEMS; i++)
        add_metric(&text, &counters[i], "counter", total.of[i]);
    add_metric(&text, &running, "gauge", load.running);
    add_metric(&text, &waiting, "gauge", load.waiting);
    add_metric(&text, &context, "gauge", service->info->context);
    if (!text.failed)
        http_send_bytes(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text.data, text.length);
    buffer_free(&text);
}
