/* Shares an engine among requests. They wait in order for a sequence, read their prompts a chunk at a time with the
 * help of the prefix cache, and decode together. One thread at a time calls it, and never from a callback. */
#pragma once

#include "serving/request.h"

/* Opens the prefix cache too. The engine must outlive the scheduler. */
struct scheduler *scheduler_open(struct engine *engine, const struct engine_options *options, struct error *err);

/* Cancels what is unfinished. Accepts NULL. */
void scheduler_close(struct scheduler *scheduler);

/* Refuses a bad prompt. Otherwise the task must stay in place for as long as it is TASK_UNFINISHED. */
bool scheduler_submit(struct scheduler *scheduler, struct task *task, struct error *err);

/* Ends an unfinished task at once, with FINISH_CANCELLED. What it has read stays in the cache. */
void scheduler_cancel(struct scheduler *scheduler, struct task *task);

/* The RAM that the prefix cache holds now. */
size_t scheduler_cache_bytes(const struct scheduler *scheduler);

/* Whether any task is unfinished. */
bool scheduler_busy(const struct scheduler *scheduler);

/* Reads one chunk of a prompt, or runs one decode step. A failure ends the tasks that were in that step. */
void scheduler_step(struct scheduler *scheduler);
