/* Whose turn it is on the engine: the decisions of the scheduler, which need no model. */
#pragma once

#include "serving/prefix_cache.h"

enum activity { IDLE, READING, DECODING };

/* Start from {0}. */
struct schedule {
    enum activity sequences[MAX_DECODE_ROWS];
    int last_reader;
    double owed_seconds; /* to the conversations that decode */
};

/* A bit for each of the first `count` sequences that is so occupied. */
unsigned schedule_mask(const struct schedule *schedule, int count, enum activity activity);

/* The sequence that reads a chunk now, or -1 if it is time to decode. Prompts take turns. */
int schedule_next_reader(struct schedule *schedule);

/* To be called once `sequences` shows what came of the step. */
void schedule_record_chunk(struct schedule *schedule, int sequence, double seconds);
void schedule_record_decode(struct schedule *schedule, double seconds);

/* Whether a prompt had better wait for one that is being read, which is about to cache a start that they share. */
bool schedule_should_follow(const struct reading *leader, const struct reading *follower);
