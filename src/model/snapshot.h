/* A copy of a sequence's recurrent state from within a chunk. */
#pragma once

#define MAX_SNAPSHOTS 8

struct snapshot {
    int rows;    /* of the chunk that come before it */
    void *state; /* in the host's memory */
};
