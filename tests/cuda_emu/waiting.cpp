/* Time as kernels see it, and the watchdog that limits their waiting. */
#include <algorithm>

#include "context.hpp"

namespace emu
{

using namespace std::chrono_literals;

/* A longer pause is the fault of the machine that runs the tests, and not of the kernel. */
constexpr std::chrono::nanoseconds longest_counted_pause = 5ms;

static std::chrono::nanoseconds now()
{
    return std::chrono::steady_clock::now().time_since_epoch();
}

/* The host's flags go unseen, and time flies, so that a kernel's patience ends. */
static bool is_deaf()
{
    static const bool deaf = setting("CUDA_EMU_DEAF", 0);
    return deaf;
}

static std::atomic<bool> has_leapt;

/* The host is late for a graph's first look after a leap, so steps are lost however fast the host's threads are. */
bool overlooks_flag()
{
    return is_deaf() || (place.runner->is_in_graph() && has_leapt.exchange(false));
}

/* The host gets a moment of each leap, in which it can answer a kernel that has just looked for the last time. */
static std::chrono::nanoseconds leaps()
{
    static const size_t period = setting("CUDA_EMU_LEAPS", 0);
    static std::atomic<size_t> readings;
    if (period == 0)
        return 0s;
    const size_t reading = ++readings;
    if (reading % period == 0) {
        has_leapt = true;
        std::this_thread::sleep_for(5ms);
    }
    return reading / period * 1s;
}

uint64_t nanoseconds()
{
    return (leaps() + now()).count() * (is_deaf() ? 1000ULL : 1);
}

std::chrono::milliseconds watchdog_limit()
{
    return std::chrono::milliseconds(setting("CUDA_EMU_WATCHDOG", 0));
}

/* Emulated arithmetic is far slower than a card's, so only waiting counts. */
void pause()
{
    const auto start = now(), limit = std::chrono::nanoseconds(watchdog_limit());
    std::this_thread::sleep_for(1us);
    place.runner->waited += std::min(now() - start, longest_counted_pause);
    if (limit > 0s && place.runner->waited > limit)
        place.runner->fail(CUDA_ERROR_LAUNCH_TIMEOUT, "the watchdog resets the card");
}

} // namespace emu
