#include "server/server.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "server/listener.h"
#include "server/openai.h"
#include "server/service.h"

struct server {
    struct service service;
    struct listener listener;
    struct http_server *http;
    atomic_bool ready; /* the service is complete */
};

static void answer_health(struct service *service, struct http_request *request)
{
    (void)service;
    http_send_json(request, HTTP_OK, json_pack("{s:s}", "status", "ok"));
}

static const struct route {
    const char *method, *path;
    void (*answer)(struct service *service, struct http_request *request);
} routes[] = {
    {"GET", "/health", answer_health},
    {"POST", "/v1/completions", completions_answer},
};

static const struct route *find_route(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (strcmp(routes[i].path, path) == 0)
            return &routes[i];
    return NULL;
}

static enum http_status admit(struct server *server, const struct route *route, struct http_request *request,
                              struct error *err)
{
    if (!route) {
        error_record(err, ERROR_USAGE, "there is nothing at %.200s; try POST /v1/completions", request->path);
        return HTTP_NOT_FOUND;
    }
    if (strcmp(strcmp(request->method, "HEAD") == 0 ? "GET" : request->method, route->method) != 0) {
        request->allow = route->method;
        error_record(err, ERROR_USAGE, "%s takes %s, not %.20s", route->path, route->method, request->method);
        return HTTP_WRONG_METHOD;
    }
    if (request->too_large) {
        error_record(err, ERROR_USAGE, "the body exceeds the limit of %s", size_text(HTTP_BODY_LIMIT).text);
        return HTTP_TOO_LARGE;
    }
    if (!atomic_load(&server->ready)) {
        error_record(err, ERROR_USAGE, "the model is still loading; try again shortly");
        return HTTP_UNAVAILABLE;
    }
    return HTTP_OK;
}

static void route_request(void *context, struct http_request *request)
{
    struct server *server = context;
    const struct route *route = find_route(request->path);
    struct error err;
    const enum http_status status = admit(server, route, request, &err);
    if (status == HTTP_OK)
        route->answer(&server->service, request);
    else
        openai_send_error(request, status, NULL, err.message);
}

struct server *server_open(const struct options *options, const atomic_bool *stop, struct error *err)
{
    struct server *server = calloc(1, sizeof *server);
    if (!server) {
        (void)error_no_memory(err, "the server");
        return NULL;
    }
    server->service.options = options;
    queue_init(&server->service.queue, stop);
    if (listener_open(&server->listener, options->host, options->port, err))
        server->http = http_start(server->listener.socket, route_request, server, err);
    if (!server->http) {
        server_close(server);
        return NULL;
    }
    if (!server->listener.loopback)
        log_warning("anyone who can reach %s can use the model; there is no password", server->listener.url);
    return server;
}

const char *server_url(const struct server *server)
{
    return server->listener.url;
}

bool server_attach(struct server *server, struct engine *engine, struct error *err)
{
    struct service *service = &server->service;
    service->info = engine_info(engine);
    service->tokenizer = engine_tokenizer(engine, err);
    if (!service->tokenizer)
        return false;
    service->model_name = openai_text(basename(gguf_path(service->info->gguf)));
    if (!service->model_name)
        return error_no_memory(err, "the model's name");
    atomic_store(&server->ready, true);
    return true;
}

void server_run(struct server *server, struct scheduler *scheduler)
{
    queue_run(&server->service.queue, scheduler, server->service.info);
}

void server_close(struct server *server)
{
    if (server->http)
        http_stop(server->http);
    queue_destroy(&server->service.queue);
    json_decref(server->service.model_name);
    free(server);
}
