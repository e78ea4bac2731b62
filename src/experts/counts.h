/* What has happened to routed experts. */
#pragma once

#include <stdint.h>

struct expert_counts {
    /* One for each row that chose an expert, by where it was found. */
    uint64_t hits;     /* in the GPU's cache */
    uint64_t fetched;  /* a miss that crossed the link */
    uint64_t computed; /* a miss that the CPU computed */

    /* What prefill and the refill after its loan sent over the link, and how long the link was busy with that. */
    uint64_t link_bytes;
    double link_seconds;
    uint64_t streamed_chunks;
};

static inline void expert_counts_add(struct expert_counts *sum, const struct expert_counts *part)
{
    sum->hits += part->hits;
    sum->fetched += part->fetched;
    sum->computed += part->computed;
    sum->link_bytes += part->link_bytes;
    sum->link_seconds += part->link_seconds;
    sum->streamed_chunks += part->streamed_chunks;
}

static inline struct expert_counts expert_counts_since(struct expert_counts now, const struct expert_counts *before)
{
    now.hits -= before->hits;
    now.fetched -= before->fetched;
    now.computed -= before->computed;
    now.link_bytes -= before->link_bytes;
    now.link_seconds -= before->link_seconds;
    now.streamed_chunks -= before->streamed_chunks;
    return now;
}

/* For a profile: some work, and the time that it took. */
struct workload {
    double bytes, operations, seconds;
};
