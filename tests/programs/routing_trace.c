/* Records which experts a model picks, for cache_replay. It runs on the CPU.
 *     routing_trace -m MODEL [OPTION...] < texts > trace
 * A text is a line of token ids. The trace begins with the numbers of layers, of experts in a layer, and of picks. For
 * each text follow its length and a line for each token: every layer's picks, best first. */
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/internals.h"
#include "experts/host.h"
#include "options/options.h"
#include "remote/coordinator.h"

static struct {
    int32_t *picks; /* of the current step: [rows][layers][used] */
    int layers, used;
} recorded;

/* The linker's --wrap sends the forward pass's calls of host_experts_run here. */
void run_experts(void *context, const struct step *step,
                 const struct expert_work *work) __asm__("__real_host_experts_run");
void record_experts(void *context, const struct step *step,
                    const struct expert_work *work) __asm__("__wrap_host_experts_run");

void record_experts(void *context, const struct step *step, const struct expert_work *work)
{
    for (int row = 0; row < step->rows; row++)
        memcpy(recorded.picks + (row * recorded.layers + work->layer) * recorded.used,
               work->chosen + row * recorded.used, recorded.used * sizeof *recorded.picks);
    run_experts(context, step, work);
}

static bool trace_text(struct engine *engine, const struct token_list *text, struct error *err)
{
    const int per_row = recorded.layers * recorded.used;
    engine_truncate(engine, 0, 0);
    printf("%zu\n", text->count);
    for (size_t done = 0; done < text->count;) {
        const int rows = (int)MIN(text->count - done, (size_t)engine_info(engine)->chunk);
        const struct batch chunk = batch_of(0, text->ids + done, (size_t)rows, 0);
        if (!engine_prefill(engine, &chunk, UNTIL_ASKED, err) || !engine_settle(engine, err))
            return false;
        for (int i = 0; i < rows * per_row; i++)
            printf("%d%c", recorded.picks[i], (i + 1) % per_row ? ' ' : '\n');
        done += rows;
    }
    return true;
}

static bool trace_line(struct engine *engine, const char *line, struct error *err)
{
    struct token_list text = {0};
    bool ok = true;
    for (char *end; ok; line = end) {
        const int32_t id = (int32_t)strtol(line, &end, 10);
        if (end == line)
            break;
        ok = token_list_append(&text, id, err);
    }
    ok = ok && (!text.count || trace_text(engine, &text, err));
    token_list_free(&text);
    return ok;
}

static bool trace_all(struct engine *engine, struct error *err)
{
    const struct model_config *config = &engine->model->config;
    if (!config->experts || engine->map.count > 1 || engine_info(engine)->has_expert_cache)
        return error_set(err, ERROR_USAGE, "give a model with experts, and leave it in one stage on the CPU");
    recorded.layers = config->layers;
    recorded.used = config->used_experts;
    recorded.picks = calloc((size_t)engine_info(engine)->chunk * recorded.layers * recorded.used, sizeof(int32_t));
    bool ok = recorded.picks || error_no_memory(err, "the picks");
    printf("%d %d %d\n", recorded.layers, config->experts, recorded.used);
    char *line = NULL;
    for (size_t capacity = 0; ok && getline(&line, &capacity, stdin) >= 0;)
        ok = trace_line(engine, line, err);
    free(line);
    free(recorded.picks);
    return ok;
}

int main(int count, char **words)
{
    struct options options;
    struct error err;
    options_init(&options);
    const bool ready =
        options_read_arguments(&options, OPTIONS_LOADING, 4, (char *[]){"--devices", "cpu", "--spec", "1"}, &err) &&
        options_read_arguments(&options, OPTIONS_LOADING, count - 1, words + 1, &err);
    struct engine *engine = ready ? engine_open(&options.engine, &remote_connector, &err) : NULL;
    const bool ok = engine && trace_all(engine, &err);
    engine_close(engine);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
