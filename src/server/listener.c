#include "server/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns the socket, or -1 with errno set. */
static int listen_at(const struct addrinfo *address)
{
    const int descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    /* Lets a restarted server bind while the last one's connections linger. */
    const int on = 1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(descriptor, address->ai_addr, address->ai_addrlen) == 0 && listen(descriptor, SOMAXCONN) == 0)
        return descriptor;
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return -1;
}

static void describe(struct listener *listener)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[96] = "", port[8] = "";
    if (getsockname(listener->socket, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    const bool six = strchr(host, ':'), everywhere = strcmp(host, six ? "::" : "0.0.0.0") == 0;
    const char *form = six ? "http://[%s]:%s" : "http://%s:%s", *loopback = six ? "::1" : "127.0.0.1";
    snprintf(listener->url, sizeof listener->url, form, host, port);
    snprintf(listener->local_url, sizeof listener->local_url, form, everywhere ? loopback : host, port);
    listener->loopback = strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0;
}

bool listener_open(struct listener *listener, const char *host, int port, struct error *err)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    const int status = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0)
        return error_set(err, ERROR_USAGE, "--host %s is not an address of this machine: %s", host,
                         gai_strerror(status));
    int cause = 0;
    listener->socket = -1;
    for (const struct addrinfo *at = addresses; at && listener->socket < 0 && cause != EADDRINUSE; at = at->ai_next) {
        listener->socket = listen_at(at);
        cause = errno;
    }
    freeaddrinfo(addresses);
    if (listener->socket < 0)
        return error_set(err, ERROR_IO, "cannot listen on %s port %d: %s; choose another %s", host, port,
                         strerror(cause), cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    describe(listener);
    return true;
}
