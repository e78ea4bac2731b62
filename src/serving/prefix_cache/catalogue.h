/* Which checkpoints the folder has for this model. The folder is the only truth, whichever thread or process changed
 * it, so every search looks there first. Only the engine's thread calls it. */
#pragma once

#include "base/buffer.h"
#include "serving/prefix_cache/folder.h"

/* The model's names in the folder. Either may be asked for more than once, and may fail. */
struct model_names {
    /* By every byte of its weights. It waits at most that long for them to be read. Any thread may call it. */
    bool (*whole)(void *context, double seconds, struct fingerprint *name, struct error *err);
    bool (*sampled)(void *context, struct fingerprint *name, struct error *err); /* for version 1 */
    void *context;
};

/* Start from {folder, names}. */
struct catalogue {
    const struct folder *folder;
    struct model_names names;
    struct fingerprint whole, sampled;
    bool knows_whole, knows_sampled;
    struct buffer records;
};

void catalogue_free(struct catalogue *catalogue);

/* Reads the headers of the checkpoints that are new, and warns of those that cannot be used. */
void catalogue_refresh(struct catalogue *catalogue);

/* The checkpoint that raises match->usable the most, or NULL. It is valid until the next search. */
const struct entry *catalogue_find(struct catalogue *catalogue, struct match *match);

/* Deletes it, so that it gets written anew. */
void catalogue_discard(struct catalogue *catalogue, const struct entry *checkpoint);

/* A checkpoint of version 1 is found only once its first page has been read again, and was the same. These give the
 * first page of one that awaits that: of the best for a prompt, and of any that begins a sequence's tokens. */
bool catalogue_find_unchecked(struct catalogue *catalogue, struct match match, struct entry *first_page);
bool catalogue_next_unchecked(const struct catalogue *catalogue, const struct token_list *held,
                              struct entry *first_page);

/* For all that have this first page. */
void catalogue_conclude_check(struct catalogue *catalogue, const struct entry *first_page, bool agrees);
