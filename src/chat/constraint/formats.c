/* The string formats, as patterns. Each allows the usual spellings, and nothing that its standard forbids. */
#include <string.h>

#include "base/numbers.h"
#include "chat/constraint/pattern.h"

#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURS "(0[48]|[2468][048]|[13579][26])"
#define LEAP_DAY "(\\d\\d" FOURS "|" FOURS "00)-02-29"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|" LEAP_DAY ")"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"

#define COUNT "\\d{1,9}"
#define MINUTES COUNT "M(" COUNT "S)?"
#define MONTHS COUNT "M(" COUNT "D)?"
#define HOURS "T(" COUNT "H(" MINUTES ")?|" MINUTES "|" COUNT "S)"
#define DURATION "P((" COUNT "Y(" MONTHS ")?|" MONTHS "|" COUNT "D)(" HOURS ")?|" HOURS "|" COUNT "W)"

#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define NO_PUNYCODE "(?!(.*\\.)?[xX][nN]--)"
#define MAILBOX "[\\w%+'-]+(\\.[\\w%+'-]+)*"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"

/* Eight groups, or `::` with at most seven around it. */
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define AROUND(before, more) "|(" GROUP ":){" #before "}:" GROUPS(more)
#define IPV6                                                                                                      \
    "((" GROUP ":){7}(" GROUP "|:)|::" GROUPS(6) AROUND(1, 5) AROUND(2, 4) AROUND(3, 3) AROUND(4, 2) AROUND(5, 1) \
        AROUND(6, 0) ")"

#define URI_CHARACTER(extra) "([\\w.~!$&'()*+,;=" extra "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_CHARACTER(":@") "*)*"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?" URI_CHARACTER("") "*(:\\d{1,5})?"
#define QUERY "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define URI "[A-Za-z][A-Za-z0-9+.-]*:(" AUTHORITY "|/?" URI_CHARACTER(":@") "+)" SEGMENTS QUERY

static const struct {
    const char *name, *pattern;
    uint32_t longest;
} formats[] = {
    {"date", "^" DATE "$", UNLIMITED},
    {"time", "^" TIME "$", UNLIMITED},
    {"date-time", "^" DATE "T" TIME "$", UNLIMITED},
    {"duration", "^" DURATION "$", UNLIMITED},
    {"email", "^" MAILBOX "@" LABEL "(\\." LABEL ")+$", 254},
    {"hostname", "^" NO_PUNYCODE LABEL "(\\." LABEL ")*$", 253},
    {"ipv4", "^(" OCTET "\\.){3}" OCTET "$", UNLIMITED},
    {"ipv6", "^" IPV6 "$", UNLIMITED},
    {"uri", "^" URI "$", UNLIMITED},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", UNLIMITED},
};

const char *pattern_of_format(const char *format, uint32_t *longest)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(formats[i].name, format) == 0) {
            *longest = formats[i].longest;
            return formats[i].pattern;
        }
    }
    return NULL;
}
