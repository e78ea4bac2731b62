#include "base/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/numbers.h"

void network_host_name(char *name, size_t size)
{
    gethostname(name, size - 1);
}

bool network_is_address(const char *text)
{
    struct in6_addr address;
    return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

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

int socket_listen(const char *host, int port, struct error *err)
{
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo *addresses;
    const int status = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0) {
        error_record(err, ERROR_USAGE, "--host %s is not an address of this machine: %s", host, gai_strerror(status));
        return -1;
    }
    int listener = -1, cause = 0;
    for (const struct addrinfo *at = addresses; at && listener < 0 && cause != EADDRINUSE; at = at->ai_next) {
        listener = listen_at(at);
        cause = errno;
    }
    freeaddrinfo(addresses);
    if (listener < 0)
        error_record(err, ERROR_IO, "cannot listen on %s port %d: %s; choose another %s", host, port, strerror(cause),
                     cause == EADDRINUSE || cause == EACCES ? "--port" : "--host");
    return listener;
}

void socket_close(int socket)
{
    close(socket);
}

struct socket_address socket_own_address(int socket)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    struct socket_address own = {0};
    if (getsockname(socket, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, own.host, sizeof own.host, own.port, sizeof own.port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return own;
}

static void set_option(int socket, int level, int option, int value)
{
    setsockopt(socket, level, option, &value, sizeof value);
}

/* A timeout on our own writes would start only once megabytes of buffer are full, and end only once a third of them is
 * free. The system sees every step of the peer's window. */
void socket_limit_stalls(int listener, int seconds)
{
    set_option(listener, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * seconds);
    set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, MAX(seconds / 2, 1));
    set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, MAX(seconds / 8, 1));
}

bool socket_peer_left(int socket)
{
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0;
}

void socket_shut_down(int socket)
{
    shutdown(socket, SHUT_RDWR);
}
