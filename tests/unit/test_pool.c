#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/thread.h"
#include "device/cpu/pool.h"

#define MAX_THREADS 6
#define MAX_TASKS 40

static struct pool *open_pool(int threads)
{
    struct error err;
    struct pool *pool = pool_open(threads, &err);
    assert_non_null(pool);
    assert_int_equal(pool_threads(pool), threads);
    return pool;
}

/* Plain integers, so that ThreadSanitizer sees any missing order. */
struct tally {
    int runs[MAX_TASKS];
    int by_thread[MAX_THREADS];
};

static void count_task(void *context, int task, int thread)
{
    struct tally *tally = context;
    tally->runs[task]++;
    tally->by_thread[thread]++;
}

/* Jobs are so short that workers often come late, when another job has begun. */
static void each_task_runs_once_and_in_its_own_job(void **state)
{
    (void)state;
    for (int threads = 1; threads <= MAX_THREADS; threads++) {
        struct pool *pool = open_pool(threads);
        for (int job = 0; job < 3000; job++) {
            const int tasks = job * 7 % (MAX_TASKS + 1);
            struct tally tally = {0};
            if (job % 5 == 0)
                pool_rouse(pool);
            pool_run(pool, count_task, &tally, tasks);
            for (int task = 0; task < MAX_TASKS; task++)
                assert_int_equal(tally.runs[task], task < tasks);
            int total = 0;
            for (int thread = 0; thread < threads; thread++)
                total += tally.by_thread[thread];
            assert_int_equal(total, tasks);
        }
        pool_close(pool);
    }
}

struct meeting {
    struct counter arrived;
    unsigned threads;
    pthread_t ids[MAX_THREADS];
    bool blocks_interrupts[MAX_THREADS];
};

/* Ends only once every thread has taken a task. */
static void meet(void *context, int task, int thread)
{
    (void)task;
    struct meeting *meeting = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    meeting->blocks_interrupts[thread] = sigismember(&blocked, SIGINT);
    meeting->ids[thread] = pthread_self();
    counter_add(&meeting->arrived, 1);
    for (unsigned seen = 0; seen < meeting->threads;)
        seen = counter_await(&meeting->arrived, seen, 0);
}

static double cpu_seconds(pthread_t thread)
{
    clockid_t clock;
    struct timespec used;
    assert_int_equal(pthread_getcpuclockid(thread, &clock), 0);
    assert_int_equal(clock_gettime(clock, &used), 0);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static bool falls_asleep(pthread_t thread)
{
    for (int attempt = 0; attempt < 500; attempt++) {
        const double before = cpu_seconds(thread);
        clock_sleep(0.03);
        if (cpu_seconds(thread) == before)
            return true;
    }
    return false;
}

static void idle_workers_sleep_and_wake_for_the_next_job(void **state)
{
    (void)state;
    for (int threads = 2; threads <= MAX_THREADS; threads += 4) {
        struct pool *pool = open_pool(threads);
        for (int round = 0; round < 2; round++) {
            struct meeting meeting = {.threads = threads};
            pool_run(pool, meet, &meeting, threads);
            for (int thread = 1; thread < threads; thread++)
                assert_true(falls_asleep(meeting.ids[thread]));
        }
        pool_close(pool);
    }
}

static void only_the_caller_takes_signals(void **state)
{
    (void)state;
    struct pool *pool = open_pool(3);
    struct meeting meeting = {.threads = 3};
    pool_run(pool, meet, &meeting, 3);
    for (int thread = 0; thread < 3; thread++)
        assert_int_equal(meeting.blocks_interrupts[thread], thread > 0);
    pool_close(pool);
}

static void first_task_ends_last(void *context, int task, int thread)
{
    (void)thread;
    struct counter *others = context;
    if (task > 0)
        counter_add(others, 1);
    for (unsigned seen = 0; task == 0 && seen < MAX_TASKS - 1;)
        seen = counter_await(others, seen, 0);
}

static void a_slow_thread_holds_up_only_its_own_task(void **state)
{
    (void)state;
    struct pool *pool = open_pool(2);
    struct counter others = {0};
    pool_run(pool, first_task_ends_last, &others, MAX_TASKS);
    assert_int_equal(atomic_load(&others.value), MAX_TASKS - 1);
    pool_close(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_and_in_its_own_job),
        cmocka_unit_test(idle_workers_sleep_and_wake_for_the_next_job),
        cmocka_unit_test(only_the_caller_takes_signals),
        cmocka_unit_test(a_slow_thread_holds_up_only_its_own_task),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
