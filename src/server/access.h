/* Who may use the server: API keys, and the checks that keep a foreign web page in the user's browser out. */
#pragma once

#include "options/options.h"
#include "server/http.h"
#include "server/listener.h"

struct access {
    const struct options *options;
    struct buffer keys; /* each followed by a NUL */
    char machine[256];  /* this machine's name */
};

/* Reads the keys and checks the options. access_free is needed after a failure too. */
bool access_init(struct access *access, const struct options *options, struct error *err);
void access_free(struct access *access);
void access_warn_if_open(const struct access *access, const struct listener *listener);

/* Goes by the headers alone. Returns HTTP_OK, or the status of the refusal. */
enum http_status access_check(const struct access *access, const struct http_request *request, bool needs_key,
                              struct error *err);

/* Of a request that has passed. */
struct owner access_owner(const struct access *access, const struct http_request *request);

/* Writes stars over every key in a text, which may quote a request. */
void access_hide_keys(const struct access *access, char *text);

/* Lets a page of a listed origin read the answer, whatever it will be. */
void access_share_answer(const struct access *access, struct http_request *request);

/* A browser's question whether it may send a request, which never carries a key. */
bool access_is_preflight(const struct http_request *request);
void access_answer_preflight(struct http_request *request, const char *method);
