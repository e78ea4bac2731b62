/* The server's listening socket. */
#pragma once

#include "base/error.h"

struct listener {
    int socket;
    char url[128];       /* with the port that was really bound */
    char local_url[128]; /* the same, but loopback if that stands for every address */
    bool loopback;
};

/* Port 0 picks a free one. */
bool listener_open(struct listener *listener, const char *host, int port, struct error *err);
