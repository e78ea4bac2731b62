/* Sends experts and the CPU's results to the GPU in bulk, at no more than the pacer's rate, and measures the link. */
#pragma once

#include "device/cuda/transfer.h"
#include "experts/pacer.h"
#include "experts/store.h"

struct uplink {
    struct gpu *gpu;
    const struct expert_set *set;
    struct pacer *pacer;
    struct link_meter meter;

    /* Totals up to the last uplink_measure, and a running mean. */
    uint64_t bytes;
    double seconds;
    double seconds_per_byte;

    uint64_t unmeasured_bytes;
    double unmeasured_host_seconds;
};

/* Call uplink_free whatever the result. */
bool uplink_init(struct uplink *uplink, struct gpu *gpu, const struct expert_set *set, struct pacer *pacer,
                 struct error *err);
void uplink_free(struct uplink *uplink);

/* Up to TRANSFER_EXPERTS experts of one layer, and the slots that they go to. */
struct expert_upload {
    int layer, count;
    const int *experts;
    uint8_t *slots[TRANSFER_EXPERTS];
};

/* Both use the GPU's side queue. Experts that are not page-locked block the caller. */
void uplink_send_experts(struct uplink *uplink, const struct expert_store *store, const struct expert_upload *upload);
void uplink_send_rows(struct uplink *uplink, struct row_transfer transfer);

/* Only when all that was sent has arrived. */
void uplink_measure(struct uplink *uplink);
