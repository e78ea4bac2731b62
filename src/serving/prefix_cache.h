/* The prefix cache: a tree of checkpoints over shared pages, in RAM and optionally on disk, and the reading of
 * prompts with its help. One thread at a time calls it. */
#pragma once

#include "engine/engine.h"
#include "serving/prefix_cache/match.h"

struct prefix_cache;

/* Uses options->cache_dir and cache_disk, and the engine's cache_ram. The engine must outlive the cache. */
struct prefix_cache *prefix_cache_open(struct engine *engine, const struct engine_options *options, struct error *err);

/* Finishes writing to disk. Accepts NULL. */
void prefix_cache_close(struct prefix_cache *cache);

/* The RAM that it holds now. */
size_t prefix_cache_bytes(const struct prefix_cache *cache);

/* A prompt on its way into a sequence. */
struct reading {
    struct token_list prompt; /* borrowed */
    bool use_cache;           /* if false it is read from its start, and gets no checkpoints */
    struct owner owner;
    int sequence;
    size_t done;      /* tokens that the sequence holds */
    size_t departure; /* where the prompt leaves the nearest conversation that was held */
};

/* Chooses one of the sequences whose bit is set in `idle`, and has it hold as much of the prompt as can be had, but
 * never its last token. Sets `sequence`, `done` and `departure`. */
bool prefix_cache_resume(struct prefix_cache *cache, struct reading *reading, unsigned idle, struct error *err);

/* Runs one engine_step of the prompt, and keeps the checkpoints that fall within it or at its end. Returns the step's
 * rows, or 0 on failure. After the last step, engine_logits and engine_draft can still be called.
 *
 * With `may_lag`, the later stages of a split may still be reading the step when it returns. Then the next call must be
 * this one for the same prompt, or prefix_cache_settle, whose failure is that prompt's. */
int prefix_cache_read(struct prefix_cache *cache, struct reading *reading, bool may_lag, struct error *err);
bool prefix_cache_settle(struct prefix_cache *cache, struct error *err);

/* Keeps a checkpoint of what the sequence holds, as far as that is reusable: after a reply, a cancelled prompt, or
 * while a long reply goes on. What does not fit is skipped. */
void prefix_cache_keep(struct prefix_cache *cache, const struct reading *reading);

/* The rest is for a stage in another process, where the coordinator decides which checkpoints to take and to restore.
 */

/* Keeps a checkpoint of the sequence's first `count` tokens, if it can go on from there. It also ages the others. */
void prefix_cache_save(struct prefix_cache *cache, int sequence, size_t count);

/* Runs a step, and keeps a checkpoint after each of these numbers of its rows, which rise.
 * `feed->tokens` must have all of the sequence's tokens before it. */
bool prefix_cache_step(struct prefix_cache *cache, struct feed feed, const int32_t *rows, int count, struct error *err);

bool prefix_cache_holds(struct prefix_cache *cache, const int32_t *tokens, size_t count);
bool prefix_cache_restore(struct prefix_cache *cache, int sequence, const int32_t *tokens, size_t count,
                          struct error *err);
