/* Requests to the hub, with its token, retries and resuming. One thread uses a client. */
#pragma once

#include <stdint.h>

#include "base/disk.h"
#include "base/http_status.h"

/* The hub's address and the user's token come from HF_ENDPOINT, HF_TOKEN and the token file. */
struct hub_client;

struct hub_client *hub_client_open(struct error *err);
void hub_client_close(struct hub_client *client);

#define HUB_UNKNOWN_SIZE SIZE_MAX

/* Where a body goes. */
struct hub_sink {
    void *context;
    bool (*write)(void *context, const void *bytes, size_t length, size_t offset, struct error *err);
    bool (*discard)(void *context, struct error *err); /* forgets all that was written */
    size_t length;                                     /* bytes that it has; the request asks for the rest */
    size_t size;                                       /* of the whole, or HUB_UNKNOWN_SIZE */
    bool resumable;
};

/* `route` follows the hub's address, and is percent-encoded. `subject` is what messages call the thing. */
bool hub_get(struct hub_client *client, const char *route, const char *subject, struct hub_sink *sink,
             struct error *err);

/* Of the last request: its HTTP status (0 without an answer), and the query of its next page ("" without one). */
long hub_last_status(const struct hub_client *client);
struct path hub_next_page(const struct hub_client *client);

/* Percent-encodes all but the slashes. */
struct path hub_encode_path(const char *path);
