#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/printable.h"
#include "base/terminal.h"

#define BAR_WIDTH 24
#define QUIET_SECONDS 0.5
#define TERMINAL_INTERVAL 0.1
#define FILE_INTERVAL 5.0

static enum log_level current_level = LOG_WARNINGS;
static const char *current_name = "strata";
static double first_phase_began;
static _Atomic double last_phase_ended;

void log_set_level(enum log_level level)
{
    current_level = level;
    last_phase_ended = first_phase_began = clock_seconds();
}

bool log_is_verbose(void)
{
    return current_level >= LOG_VERBOSE;
}

void log_set_name(const char *name)
{
    current_name = name;
}

__attribute__((format(printf, 2, 0))) static void write_line(const char *prefix, const char *format, va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof line, format, arguments);
    fprintf(stderr, "%s: %s%s\n", current_name, prefix, printable(line).text);
}

void log_info(const char *format, ...)
{
    if (current_level < LOG_NORMAL)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line("", format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line("warning: ", format, arguments);
    va_end(arguments);
}

void log_phase(const char *name)
{
    if (!log_is_verbose())
        return;
    const double now = clock_seconds();
    log_info("%6.2f s, %6.2f in all: %s", now - atomic_exchange(&last_phase_ended, now), now - first_phase_began, name);
}

struct size_text size_text(size_t bytes)
{
    struct size_text size;
    if (bytes >= GIB)
        snprintf(size.text, sizeof size.text, "%.2f GiB", (double)bytes / GIB);
    else if (bytes >= MIB)
        snprintf(size.text, sizeof size.text, "%.1f MiB", (double)bytes / MIB);
    else if (bytes >= KIB)
        snprintf(size.text, sizeof size.text, "%.1f KiB", (double)bytes / KIB);
    else
        snprintf(size.text, sizeof size.text, "%zu B", bytes);
    return size;
}

struct progress progress_start(const char *label, const char *unit, size_t done, size_t total)
{
    return (struct progress){.label = label, .unit = unit, .first = done, .total = total, .started = clock_seconds()};
}

static void describe_amount(char *text, size_t size, const struct progress *progress, size_t done, double seconds)
{
    const double rate = (double)(done - MIN(done, progress->first)) / seconds;
    if (progress->unit)
        snprintf(text, size, "%zu of %zu %s, %.*f/s", done, progress->total, progress->unit, rate < 10 ? 2 : 0, rate);
    else
        snprintf(text, size, "%s of %s, %s/s", size_text(done).text, size_text(progress->total).text,
                 size_text((size_t)rate).text);
}

void progress_update(struct progress *progress, size_t done)
{
    const double now = clock_seconds();
    if (current_level < LOG_NORMAL || now - progress->started < QUIET_SECONDS || done >= progress->total)
        return;
    const bool terminal = is_terminal(stderr);
    if (progress->visible && now - progress->shown < (terminal ? TERMINAL_INTERVAL : FILE_INTERVAL))
        return;
    progress->shown = now;
    progress->visible = true;

    char amount[128], bar[BAR_WIDTH + 1] = "";
    describe_amount(amount, sizeof amount, progress, done, now - progress->started);
    const double share = (double)done / (double)progress->total;
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < share * BAR_WIDTH ? '#' : '.';
    if (terminal)
        fprintf(stderr, "\r%s [%s] %3.0f%% %s\033[K", printable(progress->label).text, bar, 100 * share, amount);
    else
        log_info("%s: %.0f%% (%s)", progress->label, 100 * share, amount);
}

void progress_finish(struct progress *progress)
{
    if (progress->visible && is_terminal(stderr))
        fputs("\r\033[K", stderr);
    progress->visible = false;
}
