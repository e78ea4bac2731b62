#include "base/process.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

int process_id(void)
{
    return getpid();
}

struct path process_program(void)
{
    struct path program = {""};
    return readlink("/proc/self/exe", program.text, sizeof program.text - 1) < 0 ? (struct path){""} : program;
}

const char *process_home(void)
{
    const char *home = getenv("HOME");
    if (home && *home)
        return home;
    const struct passwd *user = getpwuid(getuid());
    return user ? user->pw_dir : NULL;
}

void process_set_variable(const char *name, const char *value)
{
    setenv(name, value, 1);
}
