#include "server/listener.h"

#include <stdio.h>
#include <string.h>

#include "base/network.h"

static void describe(struct listener *listener)
{
    const struct socket_address own = socket_own_address(listener->socket);
    const bool six = strchr(own.host, ':'), everywhere = strcmp(own.host, six ? "::" : "0.0.0.0") == 0;
    const char *form = six ? "http://[%s]:%s" : "http://%s:%s", *loopback = six ? "::1" : "127.0.0.1";
    snprintf(listener->url, sizeof listener->url, form, own.host, own.port);
    snprintf(listener->local_url, sizeof listener->local_url, form, everywhere ? loopback : own.host, own.port);
    listener->loopback = strncmp(own.host, "127.", 4) == 0 || strcmp(own.host, "::1") == 0;
}

bool listener_open(struct listener *listener, const char *host, int port, struct error *err)
{
    listener->socket = socket_listen(host, port, err);
    if (listener->socket < 0)
        return false;
    describe(listener);
    return true;
}
