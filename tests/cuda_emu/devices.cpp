/* The emulated cards, their contexts and their kernels. */
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#include "context.hpp"

struct cu_function {
    emu::Kernel kernel;
    std::atomic<size_t> allowed_shared_bytes = 48 << 10;
};

namespace emu
{

constexpr size_t max_cards = 8;

/* Few, so that launches which are sized by the card stay small. */
constexpr int multiprocessors = 4;

static std::mutex contexts_lock;
static cu_context contexts[max_cards];
static pthread_key_t current_key; /* The library's thread-local variables are for kernels alone. */

static std::map<std::string, cu_function> &functions()
{
    static auto *registered = new std::map<std::string, cu_function>; /* outlives streams left open at exit */
    return *registered;
}

bool register_kernel(const Kernel &kernel) noexcept
{
    const auto [entry, is_new] = functions().try_emplace(kernel.name);
    if (!is_new)
        exit(refuse(EXIT_FAILURE, "two kernels are named %s", kernel.name));
    entry->second.kernel = kernel;
    return true;
}

size_t setting(const char *name, size_t otherwise)
{
    const char *text = getenv(name);
    return text && *text ? strtoull(text, nullptr, 10) : otherwise;
}

cu_context &context_of(int card)
{
    return contexts[card];
}

cu_context *current_context()
{
    return static_cast<cu_context *>(pthread_getspecific(current_key));
}

int context_status()
{
    const cu_context *context = current_context();
    return context ? context->failure.load() : refuse(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
}

static int card_count()
{
    return static_cast<int>(std::min(setting("CUDA_EMU_DEVICES", 1), max_cards));
}

static size_t shared_limit()
{
    return std::min(setting("CUDA_EMU_SHARED", max_shared_bytes), max_shared_bytes);
}

static int check_launch(const cu_function &function, Index blocks, Index threads, size_t shared_bytes)
{
    const Kernel &kernel = function.kernel;
    const unsigned max_threads = std::min(kernel.max_threads, max_block_threads);
    if (threads.x == 0 || threads.x > max_threads || threads.y != 1 || threads.z != 1)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s takes 1 to %u threads, not (%u, %u, %u)", kernel.name, max_threads,
                      threads.x, threads.y, threads.z);
    if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0 || blocks.x > INT32_MAX || blocks.y > UINT16_MAX ||
        blocks.z > UINT16_MAX)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s: no grid has (%u, %u, %u) blocks", kernel.name, blocks.x, blocks.y,
                      blocks.z);
    if (shared_bytes > function.allowed_shared_bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "%s may have %zu bytes of shared memory, not %zu", kernel.name,
                      function.allowed_shared_bytes.load(), shared_bytes);
    return CUDA_SUCCESS;
}

} // namespace emu

using namespace emu;

DRIVER_CALL cuInit(unsigned /*flags*/)
{
    static const int key_status = pthread_key_create(&current_key, nullptr);
    if (key_status != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return card_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

DRIVER_CALL cuDriverGetVersion(int *version)
{
    *version = 13000;
    return CUDA_SUCCESS;
}

DRIVER_CALL cuDeviceGetCount(int *count)
{
    *count = card_count();
    return CUDA_SUCCESS;
}

DRIVER_CALL cuDeviceGet(int *card, int ordinal)
{
    if (ordinal < 0 || ordinal >= card_count())
        return CUDA_ERROR_INVALID_DEVICE;
    *card = ordinal;
    return CUDA_SUCCESS;
}

DRIVER_CALL cuDeviceGetName(char *name, int capacity, int /*card*/)
{
    snprintf(name, capacity, "emulated GPU");
    return CUDA_SUCCESS;
}

/* An emulated card is on no bus, so NVML cannot mistake a real one for it. */
DRIVER_CALL cuDeviceGetPCIBusId(char * /*id*/, int /*capacity*/, int /*card*/)
{
    return CUDA_ERROR_INVALID_DEVICE;
}

DRIVER_CALL cuDeviceGetAttribute(int *value, int attribute, int /*card*/)
{
    const std::map<int, size_t> attributes = {
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, multiprocessors},
        {CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, watchdog_limit().count() > 0},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 14000000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 192},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 4 << 20},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, max_block_threads},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, EMULATED_CAPABILITY_MAJOR},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_limit()},
    };
    if (attributes.count(attribute) == 0)
        return refuse(CUDA_ERROR_INVALID_VALUE, "device attribute %d is not emulated", attribute);
    *value = static_cast<int>(attributes.at(attribute));
    return CUDA_SUCCESS;
}

DRIVER_CALL cuDevicePrimaryCtxRetain(cu_context **context, int card)
{
    const std::lock_guard guard(contexts_lock);
    *context = &contexts[card];
    if (contexts[card].users++ == 0)
        contexts[card].failure = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

DRIVER_CALL cuDevicePrimaryCtxRelease_v2(int card)
{
    const std::lock_guard guard(contexts_lock);
    if (--contexts[card].users == 0 && contexts[card].allocated > 0)
        return refuse(CUDA_SUCCESS, "card %d is closed with %zu bytes allocated", card, contexts[card].allocated);
    return CUDA_SUCCESS;
}

DRIVER_CALL cuCtxSetCurrent(cu_context *context)
{
    pthread_setspecific(current_key, context);
    return CUDA_SUCCESS;
}

DRIVER_CALL cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -1;
    return context_status();
}

/* Every module holds all the kernels that were compiled into this library. */
DRIVER_CALL cuModuleLoadData(cu_module **module, const void * /*image*/)
{
    *module = reinterpret_cast<cu_module *>(&functions());
    return allocation_status();
}

DRIVER_CALL cuModuleUnload(cu_module * /*module*/)
{
    return context_status();
}

DRIVER_CALL cuModuleGetFunction(cu_function **function, cu_module * /*module*/, const char *name)
{
    const auto found = functions().find(name);
    if (found == functions().end())
        return CUDA_ERROR_NOT_FOUND;
    *function = &found->second;
    return context_status();
}

/* The size of a kernel's __shared__ variables is not known here, and counts as none. */
DRIVER_CALL cuFuncGetAttribute(int *value, int attribute, cu_function * /*function*/)
{
    *value = 0;
    const bool known = attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES || attribute == CU_FUNC_ATTRIBUTE_PTX_VERSION;
    return known ? context_status() : CUDA_ERROR_INVALID_VALUE;
}

DRIVER_CALL cuFuncSetAttribute(cu_function *function, int attribute, int value)
{
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || static_cast<size_t>(value) > shared_limit())
        return CUDA_ERROR_INVALID_VALUE;
    function->allowed_shared_bytes = value;
    return context_status();
}

DRIVER_CALL cuLaunchKernelEx(const cu_launch_config *config, cu_function *function, void **arguments, void ** /*extra*/)
{
    const Index blocks = {config->blocks[0], config->blocks[1], config->blocks[2]};
    const Index threads = {config->threads[0], config->threads[1], config->threads[2]};
    if (const int status = check_launch(*function, blocks, threads, config->shared_bytes))
        return status;
    const auto *bytes = static_cast<const uint8_t *>(arguments[0]);
    const std::vector<uint8_t> argument(bytes, bytes + function->kernel.argument_bytes);
    const bool is_in_graph = is_capturing(config->stream);
    const Launch launch = {&function->kernel, blocks, threads.x, config->shared_bytes, argument, is_in_graph};
    return enqueue(config->stream, [launch](Worker &worker) {
        if (!launch.is_in_graph)
            worker.reset_watchdog();
        worker.run(launch);
    });
}
