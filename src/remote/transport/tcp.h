/* A transport over ZeroMQ and TCP. With a key it is encrypted by CURVE, and admits only those who have the same key. */
#pragma once

#include "remote/transport/key.h"
#include "remote/transport/transport.h"

struct tcp_address {
    char host[256]; /* empty for all of this machine's */
    int port;
};

/* Reads [HOST:]PORT, where HOST may be [IPV6]. `option` is for the error. */
bool tcp_parse_address(const char *option, const char *text, struct tcp_address *address, struct error *err);

/* `key` is NULL for plain TCP. Port 0 picks a free one, which `address` then has. */
struct transport *tcp_listen(struct tcp_address *address, const struct stage_key *key, struct error *err);
struct transport *tcp_dial(const struct tcp_address *address, const struct stage_key *key, struct error *err);
