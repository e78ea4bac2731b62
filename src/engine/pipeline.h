/* Passes a step's rows through the stages. A chunk can go through a thread for each stage, so that one stage reads the
 * next chunk while the following stage reads this one, and each takes it in pieces that it has room for. */
#pragma once

#include "device/cuda/gpu.h"
#include "engine/engine_options.h"
#include "stage/stage.h"

struct pipeline_setup {
    struct pipeline_stage {
        struct stage *stage;
        int piece;                        /* the most rows that it takes at once */
        size_t state_offset, page_offset; /* of its part of saved state */
    } stages[MAX_STAGES];
    int count;
    int chunk;          /* the most rows of a step */
    size_t row_values;  /* of the residual */
    struct gpu *pinner; /* page-locks the hand-offs; NULL if no stage has a GPU */
};

/* Of the buffers between the stages. */
size_t pipeline_host_bytes(int stages, int chunk, size_t row_values);

/* Host memory that every stage can reach. Freeing accepts NULL. */
float *pipeline_allocate_rows(const struct pipeline_setup *setup, size_t bytes, const char *what, struct error *err);
void pipeline_free_rows(const struct pipeline_setup *setup, float *rows, size_t bytes);

struct pipeline;
struct pipeline *pipeline_open(const struct pipeline_setup *setup, struct error *err);
void pipeline_close(struct pipeline *pipeline);

/* When pipeline_run returns. Unless all stages have finished, whatever the input points at must stay as it is, and a
 * failure may be reported by a later call. */
enum run_until {
    UNTIL_FINISHED,
    UNTIL_HANDED_ON, /* the first stage has finished, and the others may lag */
    UNTIL_ASKED,     /* the last stage takes a piece only when pipeline_reach asks for one of its rows */
};

bool pipeline_run(struct pipeline *pipeline, const struct stage_input *input, enum run_until until, struct error *err);

/* Has the last stage run the piece with this row of the last step, and makes `row` relative to that piece. Rows of
 * earlier pieces come out negative. */
bool pipeline_reach(struct pipeline *pipeline, int *row, struct error *err);

/* Waits for every stage. */
bool pipeline_settle(struct pipeline *pipeline, struct error *err);

/* Only while this holds may the stages' operations be called directly. */
bool pipeline_is_settled(const struct pipeline *pipeline);
