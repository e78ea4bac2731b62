/* Divides a model's layers among the ranks of a cluster, by their memory. Pure: it sees only numbers. */
#pragma once

/* In bytes. */
struct rank_memory {
    double ram, vram;
};

/* Gives the layer after each rank's last, and each at least one. A model that fits the ranks' VRAM is divided by that,
 * and any other by their RAM, where its experts will lie. */
void rank_layers_divide(const double *layer_bytes, int layers, const struct rank_memory *memories, int ranks,
                        int *ends);
