/* A profile's tables: the mean step's parts, each beside the time that its bytes need at the measured rate. */
#include "cli/bench_profile.h"

#include <math.h>
#include <stdio.h>

static const char *const part_names[PART_COUNT] = {
    [PART_IDLE] = "idle",       [PART_DENSE] = "dense", [PART_HITS] = "hits",
    [PART_WAITING] = "waiting", [PART_DRAFT] = "draft", [PART_SAMPLING] = "sampling",
};

static double floor_seconds(const struct workload *work, double rate)
{
    return work->bytes > 0 ? work->bytes / rate : 0;
}

/* A decode step's experts are chosen by the dense work before them, so they overlap only with each other. A chunk's
 * cross the link while it does anything else. */
static double stage_floor(const struct profiled_stage *stage, const struct stage_profile *profile,
                          enum profile_phase phase)
{
    double device = 0;
    for (int part = 0; part < PART_COUNT; part++)
        device += floor_seconds(&profile->parts[part], stage->memory_rate);
    const double hits = floor_seconds(&profile->parts[PART_HITS], stage->memory_rate);
    const double pool = floor_seconds(&profile->pool, stage->ram_rate);
    const double link = floor_seconds(&profile->link, stage->link_rate);
    const double with_pool = device - hits + fmax(hits, pool);
    return fmax(with_pool, phase == PROFILE_PROMPT ? link : device - hits + link);
}

static void print_time(const char *name, double seconds, double steps)
{
    printf("  %-8s  %10.3f", name, 1e3 * seconds / steps);
}

static void print_floor(double least, double seconds, double steps)
{
    printf("  %10.3f  %6.1f%%", 1e3 * least / steps, 100 * least / seconds);
}

static void print_part(const char *name, const struct workload *work, double rate, double steps)
{
    if (work->seconds <= 0)
        return;
    print_time(name, work->seconds, steps);
    if (work->bytes > 0) {
        print_floor(floor_seconds(work, rate), work->seconds, steps);
        printf("  %10.3f  %8.1f", 1e-6 * work->bytes / steps, 1e-9 * work->bytes / work->seconds);
    }
    if (work->operations > 0)
        printf("  %8.3f", 1e-12 * work->operations / work->seconds);
    putchar('\n');
}

/* A stage's timeline has no gaps, so any stage's gives the time of the whole step. */
static void print_whole(const struct stage_profile *profile, double least, double steps)
{
    double seconds = 0;
    for (int part = 0; part < PART_COUNT; part++)
        seconds += profile->parts[part].seconds;
    print_time("whole", seconds, steps);
    print_floor(least, seconds, steps);
    putchar('\n');
}

static void print_stage(const struct profiled_stage *stage, struct stage_profile profile,
                        const struct phase_profile *sum, double least)
{
    const double steps = (double)sum->steps;
    if (stage->span.has_head) {
        profile.parts[PART_SAMPLING].seconds += sum->sampling_seconds;
        profile.parts[PART_IDLE].seconds -= sum->sampling_seconds;
    }
    printf("  %-8s  %10s  %10s  %7s  %10s  %8s  %8s\n", "part", "ms", "floor ms", "reached", "MB", "GB/s", "TOP/s");
    for (int part = PART_IDLE + 1; part < PART_COUNT; part++)
        print_part(part == PART_HITS && !stage->on_gpu ? "experts" : part_names[part], &profile.parts[part],
                   stage->memory_rate, steps);
    print_part(part_names[PART_IDLE], &profile.parts[PART_IDLE], stage->memory_rate, steps);
    print_whole(&profile, least, steps);
    print_part("pool", &profile.pool, stage->ram_rate, steps);
    print_part("link", &profile.link, stage->link_rate, steps);
}

/* A decode step passes through the stages one by one, while a prompt keeps them busy together. */
static void print_phase(const struct bench *bench, const struct phase_profile *sum, enum profile_phase phase)
{
    const struct bench_profile *profile = bench->profile;
    const int stages = engine_info(bench->engine)->stages;
    double least = 0;
    for (int i = 0; i < profile->stage_count; i++) {
        const double own = stage_floor(&profile->stages[i], &sum->stages[i], phase);
        least = phase == PROFILE_PROMPT ? fmax(least, own) : least + own;
        if (stages > 1)
            printf(" stage %d\n", profile->stages[i].number);
        print_stage(&profile->stages[i], sum->stages[i], sum, own);
    }
    if (stages > 1 && profile->stage_count == stages) {
        puts(" all stages");
        print_whole(&sum->stages[0], least, (double)sum->steps);
    }
}

static void print_case(const struct bench *bench, int length, int share)
{
    for (enum profile_phase phase = 0; phase < PROFILE_PHASES; phase++) {
        const struct phase_profile *sum = &bench_phases(bench, length, share)[phase];
        if (!sum->steps)
            continue;
        printf("\n%s %d tokens", phase == PROFILE_PROMPT ? "A chunk of a prompt of" : "A decode step after",
               bench->lengths[length]);
        if (bench->options->bench.shares)
            printf(", share %s", bench_share_text(bench->shares[share]).text);
        printf(": mean of %zu, with %.2f rows\n", sum->steps, (double)sum->stages[0].rows / (double)sum->steps);
        print_phase(bench, sum, phase);
    }
}

static void print_rates(const struct profiled_stage *stage)
{
    printf("Stage %d, %s, %d layers: ", stage->number, stage->device, stage->span.end - stage->span.first);
    if (stage->on_gpu)
        printf("VRAM %.2f GB/s, link %.2f GB/s, ", 1e-9 * stage->memory_rate, 1e-9 * stage->link_rate);
    printf("RAM %.2f GB/s\n", 1e-9 * stage->ram_rate);
}

void bench_print_profile(const struct bench *bench)
{
    const struct bench_profile *profile = bench->profile;
    puts("\nA floor is a part's bytes over these rates. Long chunks are bound by arithmetic instead: see TOP/s.");
    for (int i = 0; i < profile->stage_count; i++)
        print_rates(&profile->stages[i]);
    if (profile->stage_count < engine_info(bench->engine)->stages)
        puts("Remote stages are not covered: their time is part of the others' idle time.");
    for (int length = 0; length < bench->length_count; length++)
        for (int share = 0; share < bench->share_count; share++)
            print_case(bench, length, share);
}
