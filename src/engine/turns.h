/* Whose turn it is on the engine: the decisions of the scheduler, which need no model. */
#pragma once

#include "engine/conversations.h"

enum activity { IDLE, READING, DECODING };

/* Start from {0}. */
struct turns {
    enum activity sequences[WINDOW_ROWS];
    int last_reader;
    double owed_seconds; /* to the conversations that decode */
};

/* A bit for each of the first `count` sequences that is so occupied. */
unsigned turns_mask(const struct turns *turns, int count, enum activity activity);

/* The sequence that reads a chunk now, or -1 if it is time to decode. Prompts take turns. */
int turns_next_reader(struct turns *turns);

/* To be called once `sequences` shows what came of the step. */
void turns_record_chunk(struct turns *turns, int sequence, double seconds);
void turns_record_window(struct turns *turns, double seconds);

/* Whether a prompt had better wait for one that is being read, which is about to cache a start that they share. */
bool turns_should_follow(const struct reading *leader, const struct reading *follower);
