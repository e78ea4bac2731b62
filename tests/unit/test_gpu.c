/* device/cuda/gpu.h, on whichever driver is found. The checks that provoke faults need the emulator. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/pages.h"
#include "device/cuda/launch.h"
#include "format/half.h"
#include "probes.h"

#define WORDS 1024
#define BYTES (WORDS * sizeof(uint32_t))

static struct gpu *gpu;
static struct device *device;
static uint32_t *words; /* on the GPU */
static uint32_t *host;  /* page-locked */
static struct gpu_fence *fork_fence, *join_fence;
static struct error err;

static int open_gpu(void **state)
{
    (void)state;
    gpu = gpu_open(0, &err);
    if (!gpu)
        return fprintf(stderr, "%s\n", err.message);
    device = gpu_device(gpu);
    words = device->ops->allocate(device, BYTES, "words", &err);
    host = gpu_allocate_host(gpu, BYTES, "words", &err);
    fork_fence = gpu_fence_create(gpu, &err);
    join_fence = gpu_fence_create(gpu, &err);
    return !(words && host && fork_fence && join_fence);
}

static int close_gpu(void **state)
{
    (void)state;
    gpu_fence_destroy(gpu, fork_fence);
    gpu_fence_destroy(gpu, join_fence);
    gpu_free_host(gpu, host);
    device->ops->release(device, words, BYTES);
    device->ops->close(device);
    return 0;
}

static void need_emulator(void)
{
    if (!strstr(device->name, "emulated"))
        skip();
}

static void run(const char *kernel, int threads, enum gpu_queue queue, struct probe probe)
{
    gpu_launch(gpu, (struct launch){kernel, .threads = threads, .shared_bytes = 16, .queue = queue}, &probe);
}

static void append(uint32_t digit, enum gpu_queue queue)
{
    run("probe_append", 1, queue, (struct probe){words, .value = digit});
}

static void follow(enum gpu_queue follower, enum gpu_queue leader, struct gpu_fence *fence)
{
    gpu_fence_mark(gpu, fence, leader);
    gpu_queue_follow(gpu, follower, fence);
}

static void fetch_words(void)
{
    device->ops->download(device, host, words, BYTES);
    if (!device->ops->wait(device, &err))
        fail_msg("%s", err.message);
}

static void expect_failure(const char *cause)
{
    assert_false(device->ops->wait(device, &err));
    assert_non_null(strstr(err.message, cause));
    assert_false(gpu_is_healthy(gpu));
}

static void test_memory_starts_zeroed_and_copies_keep_their_order(void **state)
{
    (void)state;
    const uint32_t zeros[WORDS] = {0}, pageable[] = {1, 2, 3, 4};
    assert_int_equal((uintptr_t)words % 256, 0);
    assert_memory_equal(host, zeros, BYTES);
    fetch_words();
    assert_memory_equal(host, zeros, BYTES);

    device->ops->upload(device, words, pageable, sizeof pageable);
    device->ops->zero(device, words + 1, 2 * sizeof *words);
    append(7, QUEUE_MAIN);
    fetch_words();
    assert_memory_equal(host, ((uint32_t[]){17, 0, 0, 4}), sizeof pageable);

    append(3, QUEUE_MAIN);
    device->ops->copy(device, words + 2, words, 2 * sizeof *words);
    append(5, QUEUE_MAIN);
    fetch_words();
    assert_memory_equal(host, ((uint32_t[]){1735, 0, 173, 0}), sizeof pageable);
}

static void test_another_programs_memory_is_not_taken_for_the_context(void **state)
{
    (void)state;
    assert_int_equal(gpu_own_share(530 * MIB, 584 * MIB), 530 * MIB);
    assert_int_equal(gpu_own_share(5 * GIB, 584 * MIB), 584 * MIB);
    assert_int_equal(gpu_own_share(0, 584 * MIB), 584 * MIB);
}

static void test_a_refused_allocation_leaves_the_gpu_usable(void **state)
{
    (void)state;
    const struct gpu_memory memory = gpu_memory(gpu);
    printf("%s: %zu bytes, %zu free, %zu for the driver\n", device->name, memory.total, memory.free, memory.driver);
    assert_true(memory.free + memory.driver + BYTES <= memory.total);
    assert_null(device->ops->allocate(device, memory.total + GIB, "experts", &err));
    assert_int_equal(err.code, ERROR_MEMORY);
    assert_non_null(strstr(err.message, "of experts"));
    assert_true(gpu_is_healthy(gpu));
}

static void test_every_thread_of_a_grid_runs_once(void **state)
{
    (void)state;
    gpu_launch(gpu, (struct launch){"probe_append", {2, 3, 4}, .threads = 40}, &(struct probe){words, .value = 5});
    fetch_words();
    for (int i = 0; i < WORDS; i++)
        assert_int_equal(host[i], i < 2 * 3 * 4 * 40 ? 5 : 0);
}

static void test_threads_reach_their_neighbours(void **state)
{
    (void)state;
    const size_t shared = gpu_limits(gpu)->shared_bytes;
    assert_in_range(shared, 64 * KIB, 99 * KIB);
    gpu_launch(gpu, (struct launch){"probe_neighbours", .threads = 96, .shared_bytes = shared},
               &(struct probe){words, .value = shared});
    fetch_words();
    const uint32_t thirds[] = {0x49249249, 0x92492492, 0x24924924};
    for (uint32_t t = 0; t < 96; t++) {
        const struct neighbours expected = {
            .flipped = 100 + (t ^ 5),
            .first_of_eight = 100 + t / 8 * 8,
            .above = 100 + (t % 32 < 29 ? t + 3 : t),
            .below = 100 + (t % 16 >= 2 ? t - 2 : t),
            .thirds_in_warp = thirds[t / 32],
            .same_fourth = 0xfU << t % 32 / 4 * 4,
            .thirds_in_block = 32,
            .mirrored = 100 + 95 - t,
        };
        assert_memory_equal((struct neighbours *)host + t, &expected, sizeof expected);
    }
}

static void test_byte_functions(void **state)
{
    (void)state;
    host[0] = 0x84030201, host[1] = 0x08ff0605;
    run("probe_bytes", 1, QUEUE_MAIN, (struct probe){words, .input = host});
    fetch_words();
    const uint32_t dot = 1000 + 1 * 5 + 2 * 6 - 3 * 1 - 124 * 8;
    const uint32_t expected[] = {0x08068402, 0x05ff0084, dot, 0x7c04fcfc, 0x00ff00ff, 0x05840302};
    assert_memory_equal(host, expected, sizeof expected);
}

static float half_at(const uint8_t *row, int index)
{
    return f16_to_float(row[2 * index] | row[2 * index + 1] << 8);
}

static void test_tensor_cores_multiply_matrices(void **state)
{
    (void)state;
    struct tile_operands tiles; /* small whole numbers as f16, so that every order of adding gives the same sum */
    for (size_t i = 0; i < sizeof tiles; i += 2)
        memcpy((uint8_t *)&tiles + i, &(uint16_t){f16_from_float((float)(i * i % 127) - 63)}, 2);
    device->ops->upload(device, words + 512, &tiles, sizeof tiles);
    run("probe_tiles", 32, QUEUE_MAIN, (struct probe){words, .input = words + 512});
    fetch_words();

    float expected[4][16][8] = {0};
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 8; column++) {
            for (int k = 0; k < 32; k++)
                expected[0][row][column] += (float)((int8_t)tiles.a[row][k] * (int8_t)tiles.b[column][k]);
            expected[1][row][column] = expected[0][row][column];
            for (int k = 0; k < 16; k++) {
                expected[2][row][column] += half_at(tiles.a[row], k) * half_at(tiles.b[column], k);
                expected[3][row][column] += half_at(tiles.a[row], k) * half_at(tiles.b[k], column);
            }
        }
    assert_memory_equal(host, expected, sizeof expected);
}

static void test_fences_order_queues(void **state)
{
    (void)state;
    assert_true(gpu_fence_wait(gpu, fork_fence, &err));
    run("probe_await_flag", 1, QUEUE_SIDE, (struct probe){.input = host, .value = 1});
    append(1, QUEUE_SIDE);
    follow(QUEUE_BACKGROUND, QUEUE_SIDE, fork_fence);
    append(2, QUEUE_BACKGROUND);
    follow(QUEUE_MAIN, QUEUE_BACKGROUND, join_fence);
    append(3, QUEUE_MAIN);
    assert_true(gpu_is_healthy(gpu));
    __atomic_store_n(host, 1, __ATOMIC_RELEASE);
    assert_true(gpu_fence_wait(gpu, join_fence, &err));
    fetch_words();
    assert_int_equal(host[0], 123);
}

static void *send_in_background(void *sent)
{
    struct error own_err;
    struct gpu_fence *fence = gpu_fence_create(gpu, &own_err);
    gpu_send(gpu, QUEUE_BACKGROUND, words + 1, &(uint32_t){77}, sizeof *words);
    gpu_fence_mark(gpu, fence, QUEUE_BACKGROUND);
    *(bool *)sent = gpu_fence_wait(gpu, fence, &own_err);
    gpu_fence_destroy(gpu, fence);
    return NULL;
}

/* The side branch waits for the host, which waits for the main branch. */
static void test_the_branches_of_a_graph_overlap(void **state)
{
    (void)state;
    uint32_t *asked = &host[0], *answered = &host[1];
    gpu_record_begin(gpu);
    append(1, QUEUE_MAIN);
    follow(QUEUE_SIDE, QUEUE_MAIN, fork_fence);
    run("probe_await_flag", 1, QUEUE_SIDE, (struct probe){.input = answered, .value = 1});
    append(3, QUEUE_SIDE);
    append(2, QUEUE_MAIN);
    run("probe_raise_flag", 1, QUEUE_MAIN, (struct probe){asked, .value = 1});
    follow(QUEUE_MAIN, QUEUE_SIDE, join_fence);
    append(4, QUEUE_MAIN);

    pthread_t thread;
    bool sent = false;
    assert_int_equal(pthread_create(&thread, NULL, send_in_background, &sent), 0);
    pthread_join(thread, NULL);
    assert_true(sent && gpu_is_healthy(gpu));
    struct gpu_graph *graph = gpu_record_end(gpu, &err);
    assert_non_null(graph);

    for (int replay = 0; replay < 2; replay++) {
        *asked = *answered = 0;
        gpu_graph_launch(gpu, graph, QUEUE_MAIN);
        while (!__atomic_load_n(asked, __ATOMIC_ACQUIRE) && gpu_is_healthy(gpu))
            clock_sleep(1e-4);
        __atomic_store_n(answered, 1, __ATOMIC_RELEASE);
        assert_true(device->ops->wait(device, &err));
    }
    gpu_graph_destroy(gpu, graph);
    fetch_words();
    assert_int_equal(host[0], 12341234);
    assert_int_equal(host[1], 77);
}

static void test_kernels_reach_pinned_pages(void **state)
{
    (void)state;
    uint32_t *pages = pages_allocate(page_size());
    pages[1] = 42;
    assert_true(gpu_pin(gpu, pages, page_size(), false, &err));
    const uint8_t *address = gpu_reach(gpu, pages);
    assert_non_null(address);
    assert_false(gpu_pin(gpu, pages, page_size(), false, &err));
    run("probe_load_vector", 1, QUEUE_MAIN, (struct probe){words, .input = address});
    fetch_words();
    assert_int_equal(host[0], 42);
    gpu_unpin(gpu, pages);
    pages_free(pages, page_size());
}

static void test_a_failure_is_kept_and_names_its_cause(void **state)
{
    (void)state;
    run("probe_missing", 1, QUEUE_MAIN, (struct probe){0});
    run("probe_raise_flag", 1, QUEUE_MAIN, (struct probe){host, .value = 1});
    expect_failure("CUDA_ERROR_NOT_FOUND at probe_missing");
    assert_int_equal(host[0], 0);
    assert_null(device->ops->allocate(device, 1, "a byte", &err));
    gpu_record_begin(gpu);
    assert_null(gpu_record_end(gpu, &err));
    assert_non_null(strstr(err.message, "probe_missing"));
}

static void test_launch_bounds_hold(void **state)
{
    (void)state;
    run("probe_append", 65, QUEUE_MAIN, (struct probe){.output = words});
    expect_failure("at probe_append");
}

static void test_a_missing_card_is_named(void **state)
{
    (void)state;
    assert_null(gpu_open(gpu_count(&err), &err));
    assert_non_null(strstr(err.message, "there is no cuda:"));
}

static void test_a_branch_must_rejoin(void **state)
{
    (void)state;
    gpu_record_begin(gpu);
    follow(QUEUE_SIDE, QUEUE_MAIN, fork_fence);
    append(1, QUEUE_SIDE);
    assert_null(gpu_record_end(gpu, &err));
    assert_non_null(strstr(err.message, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED"));
}

static void test_a_recording_cannot_be_waited_for(void **state)
{
    (void)state;
    gpu_record_begin(gpu);
    expect_failure("CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED");
    assert_null(gpu_record_end(gpu, &err));
}

static void test_the_emulator_limits_pins_and_copies(void **state)
{
    (void)state;
    need_emulator();
    const size_t page = page_size();
    uint8_t *pages = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_false(gpu_pin(gpu, pages, page, false, &err));
    assert_true(gpu_pin(gpu, pages, page, true, &err));
    assert_true(gpu_pin(gpu, pages + page, page, true, &err));
    setenv("CUDA_EMU_PIN_LIMIT", "8192", 1);
    assert_false(gpu_pin(gpu, pages + 2 * page, page, true, &err));
    unsetenv("CUDA_EMU_PIN_LIMIT");
    assert_true(gpu_is_healthy(gpu));

    gpu_send(gpu, QUEUE_MAIN, words, pages + page - 4, 8);
    expect_failure("CUDA_ERROR_INVALID_VALUE at a copy");
    gpu_unpin(gpu, pages);
    gpu_unpin(gpu, pages + page);
    munmap(pages, 3 * page);
}

static void test_the_emulator_catches_a_misaligned_load(void **state)
{
    (void)state;
    need_emulator();
    run("probe_load_vector", 1, QUEUE_MAIN, (struct probe){words, .input = words + 2});
    expect_failure("CUDA_ERROR_MISALIGNED_ADDRESS");
}

static void test_the_emulator_catches_a_divided_warp(void **state)
{
    (void)state;
    need_emulator();
    run("probe_divided_warp", 32, QUEUE_MAIN, (struct probe){words, .value = 31});
    expect_failure("CUDA_ERROR_ILLEGAL_INSTRUCTION");
}

static void test_the_emulator_delays_asynchronous_copies(void **state)
{
    (void)state;
    need_emulator();
    host[0] = 42;
    run("probe_early_read", 1, QUEUE_MAIN, (struct probe){words, .input = host});
    fetch_words();
    assert_int_equal(host[0], UINT32_MAX);
    assert_int_equal(host[1], 42);
}

static int open_display_gpu(void **state)
{
    setenv("CUDA_EMU_WDDM", "1", 1);
    setenv("CUDA_EMU_WATCHDOG", "50", 1);
    return open_gpu(state);
}

static int close_display_gpu(void **state)
{
    unsetenv("CUDA_EMU_WDDM");
    unsetenv("CUDA_EMU_WATCHDOG");
    return close_gpu(state);
}

/* Without a call to the driver. */
static bool flag_rises_within(const uint32_t *flag, double seconds)
{
    const double end = clock_seconds() + seconds;
    while (!__atomic_load_n(flag, __ATOMIC_ACQUIRE) && clock_seconds() < end)
        clock_sleep(1e-3);
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

static void test_batched_work_starts_when_it_is_flushed(void **state)
{
    (void)state;
    need_emulator();
    run("probe_raise_flag", 1, QUEUE_MAIN, (struct probe){&host[0], .value = 1});
    assert_false(flag_rises_within(&host[0], 0.1));
    gpu_flush(gpu, QUEUE_MAIN);
    assert_true(flag_rises_within(&host[0], 60));

    run("probe_raise_flag", 1, QUEUE_SIDE, (struct probe){&host[1], .value = 1});
    gpu_fence_mark(gpu, fork_fence, QUEUE_SIDE);
    assert_true(flag_rises_within(&host[1], 60));

    gpu_record_begin(gpu);
    run("probe_raise_flag", 1, QUEUE_MAIN, (struct probe){&host[2], .value = 1});
    struct gpu_graph *graph = gpu_record_end(gpu, &err);
    gpu_graph_launch(gpu, graph, QUEUE_MAIN);
    assert_true(flag_rises_within(&host[2], 60));
    gpu_graph_destroy(gpu, graph);
}

static void test_the_watchdog_resets_a_card_that_waits(void **state)
{
    (void)state;
    need_emulator();
    assert_true(gpu_has_watchdog(gpu));
    run("probe_await_flag", 1, QUEUE_MAIN, (struct probe){.input = host, .value = 1});
    expect_failure("CUDA_ERROR_LAUNCH_TIMEOUT");
}

#define DISPLAY_TEST(test) cmocka_unit_test_setup_teardown(test, open_display_gpu, close_display_gpu)
#define GPU_TEST(test) cmocka_unit_test_setup_teardown(test, open_gpu, close_gpu)

int main(void)
{
    const struct CMUnitTest tests[] = {
        GPU_TEST(test_memory_starts_zeroed_and_copies_keep_their_order),
        cmocka_unit_test(test_another_programs_memory_is_not_taken_for_the_context),
        GPU_TEST(test_a_refused_allocation_leaves_the_gpu_usable),
        GPU_TEST(test_every_thread_of_a_grid_runs_once),
        GPU_TEST(test_threads_reach_their_neighbours),
        GPU_TEST(test_byte_functions),
        GPU_TEST(test_tensor_cores_multiply_matrices),
        GPU_TEST(test_fences_order_queues),
        GPU_TEST(test_the_branches_of_a_graph_overlap),
        GPU_TEST(test_kernels_reach_pinned_pages),
        GPU_TEST(test_a_failure_is_kept_and_names_its_cause),
        GPU_TEST(test_launch_bounds_hold),
        GPU_TEST(test_a_missing_card_is_named),
        GPU_TEST(test_a_branch_must_rejoin),
        GPU_TEST(test_a_recording_cannot_be_waited_for),
        GPU_TEST(test_the_emulator_limits_pins_and_copies),
        GPU_TEST(test_the_emulator_catches_a_misaligned_load),
        GPU_TEST(test_the_emulator_catches_a_divided_warp),
        GPU_TEST(test_the_emulator_delays_asynchronous_copies),
        DISPLAY_TEST(test_batched_work_starts_when_it_is_flushed),
        DISPLAY_TEST(test_the_watchdog_resets_a_card_that_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
