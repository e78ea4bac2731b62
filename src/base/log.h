/* Messages and progress for people, on standard error. Standard output is for results alone. A message is one
 * line, whatever its arguments hold, as control characters are escaped. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum log_level { LOG_WARNINGS, LOG_NORMAL, LOG_VERBOSE };

/* The library starts at LOG_WARNINGS, which also hides progress. */
void log_set_level(enum log_level level);
bool log_is_verbose(void);

/* What each line begins with, "strata" at first. `name` must last. */
void log_set_name(const char *name);

void log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* At LOG_VERBOSE, says that a phase of loading has ended, and how long after the one before or after log_set_level. */
void log_phase(const char *name);

/* A size as people read it, for use as `size_text(bytes).text` in a printf call. */
struct size_text {
    char text[24];
};
struct size_text size_text(size_t bytes);

/* A bar on a terminal, and an occasional line elsewhere. Work that ends quickly shows nothing. */
struct progress {
    const char *label;
    const char *unit; /* NULL for bytes */
    size_t total, first;
    double started, shown;
    bool visible;
};

/* `done` is what was already there, as in a resumed download; it does not count towards the rate. */
struct progress progress_start(const char *label, const char *unit, size_t done, size_t total);
void progress_update(struct progress *progress, size_t done);
void progress_finish(struct progress *progress);
