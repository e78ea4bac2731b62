/* The list of models, which has one entry. It holds the fields of OpenAI's form and of Anthropic's. */
#include <time.h>

#include "base/calendar.h"
#include "server/service.h"

static json_t *describe_model(const struct service *service)
{
    char date[32] = "";
    struct tm loaded;
    if (calendar_utc(service->loaded, &loaded))
        strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &loaded);
    // clang-format off
    return json_pack("{s:O, s:s, s:I, s:s, s:s, s:O, s:s, s:i, s:i, s:i}",
                     "id", service->model_name,
                     "object", "model",
                     "created", (json_int_t)service->loaded,
                     "owned_by", "strata",
                     "type", "model",
                     "display_name", service->model_name,
                     "created_at", date,
                     "context_length", service->info->context,
                     "max_model_len", service->info->context,
                     "max_input_tokens", service->info->context);
    // clang-format on
}

/* Codex wants an array `models` of its own descriptions, and does with an empty one. */
void models_list(struct service *service, struct http_request *request)
{
    http_send_json(request, HTTP_OK,
                   json_pack("{s:s, s:[o], s:b, s:O, s:O, s:[]}", "object", "list", "data", describe_model(service),
                             "has_more", false, "first_id", service->model_name, "last_id", service->model_name,
                             "models"));
}

/* Any name is served, so any name is found. */
void models_describe(struct service *service, struct http_request *request)
{
    http_send_json(request, HTTP_OK, describe_model(service));
}
