/* Submits several prompts at once, for test_drafts.py. Unlike a server's, their order is then certain.
 *     batch_replies [OPTION...] < a JSON array of arrays of ids
 * It prints, as JSON, each reply's ids, the scheduler's step in which each came, and the counts of its drafts. */
#include <stdio.h>

#include <jansson.h>

#include "options/options.h"
#include "remote/coordinator.h"
#include "serving/scheduler.h"

enum { MOST_PROMPTS = 16 };

struct client {
    struct request request;
    const int *step;
    json_t *ids, *steps;
};

static bool collect(void *context, int32_t id, const char *text, size_t length)
{
    (void)text;
    (void)length;
    const struct client *client = context;
    return !json_array_append_new(client->ids, json_integer(id)) &&
           !json_array_append_new(client->steps, json_integer(*client->step));
}

static bool submit(struct scheduler *scheduler, struct client *client, const json_t *prompt, struct error *err)
{
    for (size_t i = 0; i < json_array_size(prompt); i++)
        if (!token_list_append(&client->request.params.prompt, (int32_t)json_integer_value(json_array_get(prompt, i)),
                               err))
            return false;
    return scheduler_submit(scheduler, &client->request, err);
}

static bool report(const struct client *client, json_t *replies, struct error *err)
{
    if (client->request.state == REQUEST_FAILED) {
        *err = client->request.failure;
        return false;
    }
    const struct request_result *result = &client->request.result;
    json_t *reply = json_pack("{sO sO si si}", "ids", client->ids, "steps", client->steps, "drafted",
                              (int)result->drafted, "accepted", (int)result->accepted);
    return !json_array_append_new(replies, reply) || error_no_memory(err, "a reply");
}

static bool run(struct engine *engine, const struct options *options, const json_t *prompts, json_t *replies,
                struct error *err)
{
    const size_t count = json_array_size(prompts);
    if (!count || count > MOST_PROMPTS)
        return error_set(err, ERROR_USAGE, "give 1 to %d prompts", MOST_PROMPTS);
    struct scheduler *scheduler = scheduler_open(engine, &options->engine, err);
    struct client clients[MOST_PROMPTS];
    int step = 0;
    bool ok = scheduler != NULL;
    for (size_t i = 0; i < count; i++) {
        const struct request_params params = {.reply = options->reply, .on_text = collect, .context = &clients[i]};
        clients[i] = (struct client){{.params = params}, &step, json_array(), json_array()};
        ok = ok && submit(scheduler, &clients[i], json_array_get(prompts, i), err);
    }
    for (; ok && scheduler_busy(scheduler); step++)
        scheduler_step(scheduler);
    scheduler_close(scheduler);
    for (size_t i = 0; i < count; i++) {
        ok = ok && report(&clients[i], replies, err);
        token_list_free(&clients[i].request.params.prompt);
        json_decref(clients[i].ids);
        json_decref(clients[i].steps);
    }
    return ok;
}

int main(int count, char **words)
{
    struct options options;
    struct error err;
    options_init(&options);
    json_t *prompts = json_loadf(stdin, 0, NULL), *replies = json_array();
    const bool parsed = options_read_arguments(&options, OPTIONS_LOADING | OPTIONS_REPLY, count - 1, words + 1, &err);
    struct engine *engine = parsed ? engine_open(&options.engine, &remote_connector, &err) : NULL;
    const bool ok = engine && run(engine, &options, prompts, replies, &err);
    engine_close(engine);
    if (ok)
        json_dumpf(replies, stdout, 0);
    else
        fprintf(stderr, "%s\n", err.message);
    json_decref(prompts);
    json_decref(replies);
    return !ok;
}
