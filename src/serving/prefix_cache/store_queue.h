/* The thread that writes checkpoints to the folder. Trouble with the disk is only ever a warning. */
#pragma once

#include "serving/prefix_cache/catalogue.h"

struct store_queue;

/* The folder must outlive it. */
struct store_queue *store_queue_open(const struct folder *folder, struct model_names names, struct error *err);

/* Finishes writing. Accepts NULL. */
void store_queue_close(struct store_queue *queue);

/* Has a confirmed checkpoint written, or marked as used. It is busy until then. */
void store_queue_add(struct store_queue *queue, struct checkpoint *checkpoint);

bool store_queue_is_empty(const struct store_queue *queue);

/* Waits until all is written. Nothing is written before the hash of the model's weights is known. */
void store_queue_flush(struct store_queue *queue);
