/* What the APIs share. Each API is a file that translates between its wire format and a job, and a route in server.c.
 */
#pragma once

#include "server/http.h"
#include "server/queue.h"

/* Constant while requests are served, but for the queue and the monitor. */
struct service {
    const struct options *options; /* its reply options are the defaults of a request */
    const struct engine_info *info;
    const struct tokenizer *tokenizer;
    json_t *model_name;
    struct queue queue;
    struct monitor monitor;
};

/* GET /metrics, /monitor and /monitor/experts */
void metrics_answer(struct service *service, struct http_request *request);
void monitor_answer(struct service *service, struct http_request *request);
void monitor_answer_experts(struct service *service, struct http_request *request);

/* POST /v1/completions */
void completions_answer(struct service *service, struct http_request *request);
