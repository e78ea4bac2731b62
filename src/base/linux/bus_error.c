#include "base/bus_error.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/printable.h"

/* All of this runs in a signal handler, and so neither allocates nor uses stdio. */

static bool read_line(int descriptor, char *line, size_t capacity)
{
    size_t length = 0;
    for (char byte; read(descriptor, &byte, 1) == 1 && byte != '\n';)
        if (length + 1 < capacity)
            line[length++] = byte;
    line[length] = '\0';
    return length > 0;
}

/* A line of the map is like "7f00-7f10 r--s 00000000 08:01 42   /models/model.gguf". */
static const char *find_file(uintptr_t address)
{
    static char line[PATH_MAX + 128];
    const int map = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    while (read_line(map, line, sizeof line)) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (start <= address && address < end)
            return strchr(rest, '/');
    }
    return NULL;
}

static bool say(const char *text)
{
    return write(STDERR_FILENO, text, strlen(text)) > 0;
}

static void explain(int signal_number, siginfo_t *info, void *context)
{
    (void)context;
    static atomic_flag taken = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&taken))
        pause();
    const char *path = info->si_code == BUS_ADRERR ? find_file((uintptr_t)info->si_addr) : NULL;
    if (path) {
        (void)(say("strata: error: cannot read ") && say(printable(path).text) &&
               say(": the file became shorter while it was in use, or its disk failed; restore it and start again\n"));
        _exit(EXIT_FAILURE);
    }
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

void bus_error_catch(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = explain, .sa_flags = SA_SIGINFO}, NULL);
}
