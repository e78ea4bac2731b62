/* A benchmark's results, as medians over its rounds. */
#include "cli/bench.h"

#include <stdio.h>

#include "base/numbers.h"

static double median(const struct bench *bench, int length, int share, enum figure figure)
{
    return numbers_median(bench_figures(bench, length, share, figure), (size_t)bench->options->bench.rounds);
}

struct share_text bench_share_text(double share)
{
    struct share_text result;
    if (share < 0)
        snprintf(result.text, sizeof result.text, "%s", share == SHARE_AUTO ? "auto" : "off");
    else
        snprintf(result.text, sizeof result.text, "%.2f", share);
    return result;
}

static void print_comparison(const struct bench *bench, int share, double seconds, double first_seconds)
{
    if (bench->options->bench.shares)
        printf("  %5s  %6.1f%%", bench_share_text(bench->shares[share]).text, 100 * (1 - seconds / first_seconds));
}

static void print_row(const struct bench *bench, int length, int share)
{
    const double seconds = median(bench, length, share, PROMPT_SECONDS);
    printf("%13d", bench->lengths[length]);
    print_comparison(bench, share, seconds, median(bench, length, 0, PROMPT_SECONDS));
    printf("  %9.1f  %12.1f", 1000 * seconds, bench->lengths[length] / seconds);
    const bool cached = engine_info(bench->engine)->has_expert_cache;
    if (cached)
        printf("  %5.1f%%  %7.2f  %9.2f", 100 * median(bench, length, share, CPU_PART),
               1e-9 * median(bench, length, share, LINK_BYTES), 1e-9 * median(bench, length, share, LINK_RATE));
    printf("  %12.1f", median(bench, length, share, DECODE_SPEED));
    if (bench->drafted)
        printf("  %8.2f  %7.1f%%", median(bench, length, share, TOKENS_A_STEP),
               100 * median(bench, length, share, ACCEPTANCE));
    if (cached)
        printf("  %7.1f%%", 100 * median(bench, length, share, HIT_RATE));
    putchar('\n');
}

static double replay_seconds(const struct bench *bench, int share)
{
    double seconds = 0;
    for (int turn = 0; turn < bench->length_count; turn++)
        seconds += median(bench, turn, share, PROMPT_SECONDS) + median(bench, turn, share, DECODE_SECONDS);
    return seconds;
}

void bench_print(const struct bench *bench)
{
    const struct engine_info *info = engine_info(bench->engine);
    printf("%s; %d new tokens", info->device, bench->options->bench.tokens);
    if (info->sequences > 1)
        printf(" in each of %d requests, whose decode speeds are added", info->sequences);
    printf("; median of %d\n\n", bench->options->bench.rounds);
    printf("prompt tokens%s  prompt ms  prompt tok/s%s  decode tok/s%s%s\n",
           bench->options->bench.shares ? "  share    saved" : "",
           info->has_expert_cache ? "  on CPU  link GB  link GB/s" : "", bench->drafted ? "  tok/step  accepted" : "",
           info->has_expert_cache ? "  hit rate" : "");
    for (int length = 0; length < bench->length_count; length++)
        for (int share = 0; share < bench->share_count; share++)
            print_row(bench, length, share);
    for (int share = 0; bench->replay && share < bench->share_count; share++) {
        printf("%13s", "whole replay");
        print_comparison(bench, share, replay_seconds(bench, share), replay_seconds(bench, 0));
        printf("  %9.1f  (ms, with the replies)\n", 1000 * replay_seconds(bench, share));
    }
}
