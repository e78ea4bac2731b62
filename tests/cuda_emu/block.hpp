/* The running block as kernel code sees it. Its threads are fibers that take turns on one thread of the host. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)
namespace emu
{

constexpr int warp_lanes = 32;

struct Index {
    unsigned x, y, z;
};

/* What the lanes of a warp put down before they meet, and pick up afterwards. */
union alignas(64) Exchange {
    uint64_t values[warp_lanes];
    uint16_t rows[warp_lanes][8];
    struct {
        int8_t a[16][32], b[8][32];
    } int8;
    struct {
        float a[16][16], b[8][16];
    } f16;
};

struct Place {
    Index thread, block, block_size, grid_size;
    uint8_t *dynamic_shared;
    Exchange *exchange; /* the next meeting's; two alternate, since a lane can be one meeting ahead */
    class Runner *runner;
};

extern __thread Place place;

enum class WarpCall { sync, shuffle, vote, load_tiles, mma };

/* Returns once all 32 lanes have made the same call. */
void meet_warp(WarpCall call, unsigned mask = ~0U);

/* Returns, once all threads that have not ended have called it, how many of them voted in favour. */
int meet_block(bool vote);

/* The bytes land only at finish_copies. Until then the destination is poisoned. */
void start_copy(void *shared, const void *global);
void finish_copies();

/* Fails the launch unless the address is that of 16 aligned bytes of shared memory. */
void require_shared_vector(const void *address, const char *operation);

/* Whether this look at one of the host's flags finds it unset, whatever the host did. */
bool overlooks_flag();

/* The kernels' clock. */
uint64_t nanoseconds();

/* Sleeps the whole stream for a moment, which the watchdog counts. */
void pause();

/* Each lane gives one value and gets all 32, which last until its next warp call. */
inline const uint64_t *gather(WarpCall call, unsigned mask, uint64_t value)
{
    uint64_t *values = place.exchange->values;
    values[place.thread.x % warp_lanes] = value;
    meet_warp(call, mask);
    return values;
}

/* `depth` is 16 or 32, with 2 or 4 registers of a and 1 or 2 of b. */
void mma_int8(int (&c)[4], const uint32_t *a, const uint32_t *b, int depth);
void mma_f16(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void load_tiles(uint32_t (&tiles)[4], const void *row, bool transposed);

struct Kernel {
    const char *name;
    int max_threads;
    size_t argument_bytes;
    void (*run)(const void *argument);
};

bool register_kernel(const Kernel &kernel) noexcept;

template <auto body, typename Argument>
bool register_kernel(const char *name, int threads, void (*)(const Argument &)) noexcept
{
    static_assert(sizeof(Argument) <= 4096, "a kernel's argument holds at most 4 KiB");
    const auto run = [](const void *argument) { body(*static_cast<const Argument *>(argument)); };
    return register_kernel({name, threads, sizeof(Argument), run});
}

} // namespace emu
#pragma GCC visibility pop
