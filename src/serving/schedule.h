/* When to prefill and when to decode. These decisions need no model; the queue's order is in scheduler.c. */
#pragma once

#include "serving/prefix_cache.h"

/* Start from {0}. */
struct schedule {
    int last_prefill;    /* the sequence */
    double owed_seconds; /* to the requests that decode */
};

/* The sequence that gets a prefill chunk now, or -1 if it is time to decode. The masks have a bit for each sequence.
 * Several prompts alternate. */
int schedule_next_prefill(struct schedule *schedule, unsigned prefilling, unsigned decoding);

void schedule_record_chunk(struct schedule *schedule, double seconds, bool joins_decode);
void schedule_record_decode(struct schedule *schedule, double seconds);

/* Whether a prompt had better wait for one in prefill, which is about to cache a prefix that they have in common. */
bool schedule_should_follow(const struct prefill *leader, const struct prefill *follower);
