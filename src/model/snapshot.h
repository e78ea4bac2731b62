/* A copy of a sequence's recurrent state from within a chunk. */
#pragma once

struct snapshot {
    int rows;    /* of the chunk that come before it */
    void *state; /* in the host's memory */
};
