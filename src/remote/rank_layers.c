#include "remote/rank_layers.h"

#include <stdbool.h>

void rank_layers_divide(const double *layer_bytes, int layers, const struct rank_memory *memories, int ranks, int *ends)
{
    double model = 0;
    for (int layer = 0; layer < layers; layer++)
        model += layer_bytes[layer];
    struct rank_memory all = {0};
    for (int rank = 0; rank < ranks; rank++)
        all = (struct rank_memory){all.ram + memories[rank].ram, all.vram + memories[rank].vram};
    const bool by_vram = model <= all.vram;

    double due = 0, dealt = 0;
    for (int rank = 0, layer = 0; rank < ranks; ends[rank++] = layer) {
        due += model * (by_vram ? memories[rank].vram / all.vram : memories[rank].ram / all.ram);
        const int most = layers - (ranks - 1 - rank);
        do
            dealt += layer_bytes[layer++];
        while (layer < most && (rank == ranks - 1 || dealt + layer_bytes[layer] / 2 <= due));
    }
}
