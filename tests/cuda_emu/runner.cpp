#include "runner.hpp"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/numbers.h"
#include "host.hpp"

namespace emu
{

constexpr size_t stack_bytes = 128 * KIB;
constexpr size_t vector_bytes = 16;
constexpr int no_turn = -1;

__thread Place place;

Runner::Runner() : threads(max_block_threads)
{
    /* __shared__ variables are thread-local, and so lie with `place`. */
    const auto [begin, bytes] = thread_variables({reinterpret_cast<uint8_t *>(&place), sizeof place});
    memset(begin, poison, bytes);
    static_shared = begin;
    static_shared_bytes = bytes;
    place.runner = this;
    place.exchange = exchanges;
}

void Runner::thread_main()
{
    Fiber::entered();
    Runner &runner = *place.runner;
    for (;;) {
        runner.current->kernel->run(runner.current->argument.data());
        Thread &thread = runner.threads[runner.turn];
        thread.copies.clear();
        thread.ended = true;
        runner.running--;
        runner.resume(thread.fiber, runner.next_turn());
    }
}

void Runner::prepare_threads(bool backwards)
{
    turns = ROUND_UP(static_cast<int>(current->threads), warp_lanes);
    for (int i = 0; i < turns; i++) {
        Thread &thread = threads[i];
        thread.index = backwards ? turns - 1 - i : i;
        if (!thread.stack) {
            thread.stack = std::make_unique<GuardedMemory>(stack_bytes, 16);
            thread.fiber = Fiber(*thread.stack, i, thread_main);
        }
    }
}

void Runner::run_block()
{
    memset(place.dynamic_shared, poison, current->shared_bytes);
    for (int i = 0; i < turns; i++)
        threads[i].ended = threads[i].index >= current->threads;
    running = static_cast<int>(current->threads);
    turn = no_turn;
    resume(host, next_turn());
}

int Runner::run(const Launch &launch, bool backwards)
{
    current = &launch;
    prepare_threads(backwards);
    place.block_size = {launch.threads, 1, 1};
    place.grid_size = launch.blocks;
    place.thread = {0, 0, 0};
    place.dynamic_shared = dynamic_shared.end - ROUND_UP(launch.shared_bytes, vector_bytes);

    const size_t width = launch.blocks.x, height = launch.blocks.y, count = width * height * launch.blocks.z;
    for (size_t i = 0; i < count && status == CUDA_SUCCESS; i++) {
        const size_t block = backwards ? count - 1 - i : i;
        place.block = {unsigned(block % width), unsigned(block / width % height), unsigned(block / width / height)};
        run_block();
    }
    return status;
}

inline int Runner::next_turn()
{
    for (int next = turn + 1;; next++) {
        if (next % warp_lanes == 0 && warp_arrivals > 0) {
            if (warp_arrivals < warp_lanes)
                fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "only %d lanes reach a warp function", warp_arrivals);
            warp_arrivals = 0;
            place.exchange = &exchanges[place.exchange == exchanges];
            return next - warp_lanes;
        }
        if (next == turns) {
            if (running == 0)
                return no_turn;
            counted_votes = std::exchange(votes, 0);
            next = 0;
        }
        if (!threads[next].ended)
            return next;
    }
}

inline void Runner::resume(Fiber &from, int next)
{
    turn = next;
    if (next != no_turn)
        place.thread.x = threads[next].index;
    from.switch_to(next == no_turn ? host : threads[next].fiber);
}

inline void Runner::meet_warp(WarpCall call, unsigned mask)
{
    if (mask != ~0U)
        fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a warp function names the lanes %#x rather than all", mask);
    if (warp_arrivals++ > 0 && call != warp_call)
        fail(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes of a warp call different warp functions");
    warp_call = call;
    resume(threads[turn].fiber, next_turn());
}

inline int Runner::meet_block(bool vote)
{
    votes += vote;
    resume(threads[turn].fiber, next_turn());
    return counted_votes;
}

void Runner::start_copy(void *shared, const void *global)
{
    require_shared_vector(shared, "copy_async");
    if (reinterpret_cast<uintptr_t>(global) % vector_bytes != 0)
        fail(CUDA_ERROR_MISALIGNED_ADDRESS, "copy_async reads from %p, which is not 16-byte aligned", global);
    memset(shared, poison, vector_bytes);
    threads[turn].copies.push_back({shared, global});
}

void Runner::finish_copies()
{
    for (const Copy &copy : threads[turn].copies)
        memcpy(copy.shared, copy.global, vector_bytes);
    threads[turn].copies.clear();
}

bool Runner::is_in_graph() const
{
    return current->is_in_graph;
}

bool Runner::is_shared(const void *address) const
{
    return (address >= place.dynamic_shared && address < dynamic_shared.end) ||
           (address >= static_shared && address < static_shared + static_shared_bytes);
}

void Runner::fail(int error, const char *format, ...)
{
    char cause[384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    status = refuse(error, "%s, block (%u, %u, %u), thread %u: %s", current->kernel->name, place.block.x, place.block.y,
                    place.block.z, place.thread.x, cause);
    threads[turn].fiber.switch_to(host);
    abort();
}

void meet_warp(WarpCall call, unsigned mask)
{
    place.runner->meet_warp(call, mask);
}

int meet_block(bool vote)
{
    return place.runner->meet_block(vote);
}

void start_copy(void *shared, const void *global)
{
    place.runner->start_copy(shared, global);
}

void finish_copies()
{
    place.runner->finish_copies();
}

void require_shared_vector(const void *address, const char *operation)
{
    if (reinterpret_cast<uintptr_t>(address) % vector_bytes != 0)
        place.runner->fail(CUDA_ERROR_MISALIGNED_ADDRESS, "%s names %p, which is not 16-byte aligned", operation,
                           address);
    if (!place.runner->is_shared(address))
        place.runner->fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%s names %p, which is not shared memory", operation, address);
}

/* The compiler's description of an access that -fsanitize=alignment checks. */
struct CheckedAccess {
    const char *file;
    uint32_t line, column;
    const void *type;
    uint8_t log_alignment;
};

/* Kernels are built with that check and without its library: the compiler calls this function by the given name. */
[[noreturn]] void report_bad_access(const CheckedAccess *access,
                                    const void *address) asm("__ubsan_handle_type_mismatch_v1_abort");

void report_bad_access(const CheckedAccess *access, const void *address)
{
    const unsigned alignment = 1U << access->log_alignment;
    const bool misaligned = reinterpret_cast<uintptr_t>(address) % alignment != 0;
    const int error = misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    if (!place.runner) /* the driver's own code, in a sanitized build */
        exit(refuse(EXIT_FAILURE, "%s:%u: bad access at %p", access->file, access->line, address));
    place.runner->fail(error, "%s:%u: %s access at %p to a type of alignment %u", access->file, access->line,
                       misaligned ? "misaligned" : "bad", address, alignment);
}

} // namespace emu
