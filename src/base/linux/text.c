#include "base/text.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *text_find_bytes(const char *text, size_t length, const char *wanted, size_t wanted_length)
{
    return memmem(text, length, wanted, wanted_length);
}

bool text_equal_caseless(const char *a, const char *b)
{
    return strcasecmp(a, b) == 0;
}

bool text_equal_caseless_within(const char *a, const char *b, size_t length)
{
    return strncasecmp(a, b, length) == 0;
}

const char *text_find_caseless(const char *text, const char *wanted)
{
    return strcasestr(text, wanted);
}

char *text_split_off(char **rest, const char *separators)
{
    return strsep(rest, separators);
}

const char *text_to_real(const char *text, double *value)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain)
        return text;
    char *end;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end;
}
