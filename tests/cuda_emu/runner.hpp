/* Runs launches on the calling thread, one block after another.
 *
 * The lanes of a warp run in turn, each up to its next warp call, barrier or end. A warp goes on through its warp calls
 * until it reaches a barrier, and only then does the next one start, so a missing barrier shows as a wrong result. */
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "block.hpp"
#include "errors.hpp"
#include "fiber.hpp"

namespace emu
{

constexpr int max_block_threads = 1024;
constexpr size_t max_shared_bytes = 99 << 10;

/* Fills what a GPU leaves undefined. It reads as NaN, as -1 and as a wild pointer. */
constexpr int poison = 0xff;

struct Launch {
    const Kernel *kernel;
    Index blocks;
    unsigned threads;
    size_t shared_bytes;
    std::vector<uint8_t> argument;
    bool is_in_graph;
};

class Runner
{
  public:
    Runner();

    /* `backwards` reverses the order of blocks, warps and lanes. After a failure the runner cannot be used again. */
    int run(const Launch &launch, bool backwards);

    /* For the fibers: see block.hpp. */
    void meet_warp(WarpCall call, unsigned mask);
    int meet_block(bool vote);
    void start_copy(void *shared, const void *global);
    void finish_copies();
    bool is_shared(const void *address) const;
    bool is_in_graph() const;
    [[noreturn]] void fail(int error, const char *format, ...) __attribute__((format(printf, 3, 4)));

    /* What the kernels have spent in `pause` since the watchdog last saw the stream start something. */
    std::chrono::nanoseconds waited{0};

  private:
    struct Copy {
        void *shared;
        const void *global;
    };
    struct Thread {
        Fiber fiber;
        unsigned index;
        bool ended;
        std::vector<Copy> copies;
        std::unique_ptr<GuardedMemory> stack;
    };

    static void thread_main();
    void prepare_threads(bool backwards);
    void run_block();
    int next_turn();
    void resume(Fiber &from, int next);

    Exchange exchanges[2] = {};
    const Launch *current = nullptr;
    int status = CUDA_SUCCESS;
    Fiber host;
    std::vector<Thread> threads; /* in the order of their turns */
    int turns = 0;               /* the block's threads, rounded up to whole warps */
    int turn = 0, running = 0;

    WarpCall warp_call = WarpCall::sync;
    int warp_arrivals = 0;
    int votes = 0, counted_votes = 0;

    GuardedMemory dynamic_shared{max_shared_bytes, 16};
    const uint8_t *static_shared = nullptr;
    size_t static_shared_bytes = 0;
};

} // namespace emu
