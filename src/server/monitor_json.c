/* The monitor's numbers for the web page. */
#include "base/clock.h"
#include "base/numbers.h"
#include "server/service.h"

/* Leaves out what is 0 unless `whole`. */
static json_t *tally_json(const struct tally *tally, bool whole)
{
    json_t *object = json_object();
    for (int i = 0; i < TALLY_ITEMS; i++)
        if (whole || tally->of[i] != 0)
            json_object_set_new(object, tally_labels[i].name, json_real(tally->of[i]));
    return object;
}

/* The oldest first. */
static json_t *history_json(const struct monitor_view *view)
{
    const long now = (long)clock_seconds();
    json_t *samples = json_array();
    for (long second = MAX(0, now - HISTORY_SECONDS + 1); second <= now; second++) {
        const struct sample *sample = &view->history[second % HISTORY_SECONDS];
        if (sample->second != second)
            continue;
        json_t *object = tally_json(&sample->work, false);
        json_object_set_new(object, "age", json_integer(now - second));
        json_array_append_new(samples, object);
    }
    return samples;
}

void monitor_answer(struct service *service, struct http_request *request)
{
    struct monitor_view view;
    monitor_read(&service->monitor, &view);
    const struct queue_load load = queue_load(&service->queue);
    // clang-format off
    http_send_json(request, HTTP_OK, json_pack("{s:O, s:i, s:i, s:i, s:o, s:i, s:o, s:o}",
                   "model", service->model_name,
                   "context", service->info->context,
                   "running", load.running,
                   "waiting", load.waiting,
                   "total", tally_json(&view.total, true),
                   "history_seconds", HISTORY_SECONDS,
                   "history", history_json(&view),
                   "stages", json_array()));
    // clang-format on
}

void monitor_answer_experts(struct service *service, struct http_request *request)
{
    (void)service;
    http_send_bytes(request, HTTP_OK, "application/octet-stream", "", 0);
}
