/* This machine's name, and the TCP sockets that are not a library's business. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Leaves `name` as it is if the system does not tell. Its last byte is never written. */
void network_host_name(char *name, size_t size);

/* Whether it is an IPv4 or IPv6 address in numbers. */
bool network_is_address(const char *text);

/* Returns the socket, or -1. Port 0 picks a free one. */
int socket_listen(const char *host, int port, struct error *err);
void socket_close(int socket);

/* In numbers. Both are empty if the system does not tell. */
struct socket_address {
    char host[96], port[8];
};
struct socket_address socket_own_address(int socket);

/* Has the system end a connection of this listening socket once its peer has taken none of the waiting data for that
 * long, or has vanished. A connection on which nothing waits to be sent may stay quiet. */
void socket_limit_stalls(int listener, int seconds);

/* Whether the peer has closed its end, even with data still unread. It does not wait. */
bool socket_peer_left(int socket);

/* Ends the connection and wakes the threads that wait on it. The socket must still be closed. */
void socket_shut_down(int socket);
