/* The string formats, as patterns. */
#include "chat/constraint/formats.h"

#include <string.h>

#include "base/numbers.h"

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
#define IPV4 "(" OCTET "\\.){3}" OCTET
#define IPV6                                                                                                      \
    "((" GROUP ":){7}(" GROUP "|:)|::" GROUPS(6) AROUND(1, 5) AROUND(2, 4) AROUND(3, 3) AROUND(4, 2) AROUND(5, 1) \
        AROUND(6, 0) ")"

#define URI_CHARACTER(extra) "([\\w.~!$&'()*+,;=" extra "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_CHARACTER(":@") "*)*"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?" URI_CHARACTER("") "*(:\\d{1,5})?"
#define QUERY "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define URI "[A-Za-z][A-Za-z0-9+.-]*:(" AUTHORITY "|/?" URI_CHARACTER(":@") "+)" SEGMENTS QUERY
#define RELATIVE "(" AUTHORITY SEGMENTS "|" URI_CHARACTER("@") "*(/" URI_CHARACTER(":@") "+" SEGMENTS "|/)?)" QUERY
#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,2}|\\*)?"
#define TEMPLATE "([\\w.~!$&()*+,;=:@/?#-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
#define POINTER "(/([^/~]|~[01])*)*"

#define EMAIL MAILBOX "@" LABEL "(\\." LABEL ")+"
#define HOSTNAME NO_PUNYCODE LABEL "(\\." LABEL ")*"
#define UUID(version) "^" HEX "{8}-" HEX "{4}-" #version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}$"
#define BASE64(digit) "^(" digit "{4})*(" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?$"
#define IPV4_INTERFACE IPV4 "(/(3[0-2]|[12]?\\d))?"
#define IPV6_INTERFACE IPV6 "(/(12[0-8]|1[01]\\d|[1-9]?\\d))?"

/* What ECMA-262 and Python both take for a regular expression, with groups two deep. */
#define ESCAPE "\\\\[dDwWsSnrt^$.*+?()[\\]{}|/\\\\-]"
#define RANGE "[a-f]-[f-z]|[A-F]-[F-Z]|[01]-[1-9]|[2-5]-[5-9]"
#define CLASS_PART "([^\\][\\\\^-]|" ESCAPE "|" RANGE ")"
#define CLASS "\\[\\^?" CLASS_PART "+-?\\]"
#define TIMES "(([*+?]|\\{(\\d{1,2},?|[01],[1-9]\\d?|\\d,[1-9]\\d|[2-4],[4-9])\\})[?]?)?"
#define TERMS(group) "(([^\\][\\\\^$*+?(){}|]|" ESCAPE "|" CLASS group ")" TIMES "|[$^|]|\\\\b)*"
#define OR_GROUP(terms) "|\\((\\?:)?" terms "\\)"
#define REGEX TERMS(OR_GROUP(TERMS(OR_GROUP(TERMS("")))))

static const struct format formats[] = {
    {"date", "^" DATE "$", "^\\d{4}-\\d\\d-\\d\\d$", 0},
    {"time", "^" TIME "$", "^\\d\\d?:\\d", 0},
    {"date-time", "^" DATE "T" TIME "$", "^\\d{4}-\\d\\d-\\d\\d[Tt ]\\d", 0},
    {"duration", "^" DURATION "$", "^[+-]?P[\\dT.,+-]", 0},
    {"email", "^" EMAIL "$", "@", 254},
    {"idn-email", "^" EMAIL "$", "@", 254},
    {"hostname", "^" HOSTNAME "$", "^[^ /:@]+$", 253},
    {"idn-hostname", "^(?!(.*\\.)?..--)" HOSTNAME "$", "^[^ /:@]+$", 253},
    {"ipv4", "^" IPV4 "$", "^\\d+(\\.\\d+){3}$", 0},
    {"ipv6", "^" IPV6 "$", "^" HEX "*:" HEX "*:", 0},
    {"uri", "^" URI "$", "^[A-Za-z][A-Za-z0-9+.-]*:[^ ]*$", 0},
    {"iri", "^" URI "$", "^[A-Za-z][A-Za-z0-9+.-]*:[^ ]*$", 0},
    {"uri-reference", "^(" URI "|" RELATIVE ")$", "^[^ ]*$", 0},
    {"iri-reference", "^(" URI "|" RELATIVE ")$", "^[^ ]*$", 0},
    {"uri-template", "^" TEMPLATE "$", "", 0},
    {"json-pointer", "^" POINTER "$", "^(/|$)", 0},
    {"relative-json-pointer", "^(0|[1-9]{1,9})(#|" POINTER ")$", "^\\d", 0},
    {"regex", "^" REGEX "$", "", 0},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", "^[\\w{}:-]{32,}$", 0},

    /* Most validators do not know these, and take any string for one. */
    {"name-email", "^(\\w+( \\w+)* <" EMAIL ">|" EMAIL ")$", "", 254},
    {"host-name", "^" HOSTNAME "$", "", 253},
    {"ip-address", "^" IPV4 "$", "", 0},
    {"ipvanyaddress", "^(" IPV4 "|" IPV6 ")$", "", 0},
    {"ipv4interface", "^" IPV4_INTERFACE "$", "", 0},
    {"ipv6interface", "^" IPV6_INTERFACE "$", "", 0},
    {"ipvanyinterface", "^(" IPV4_INTERFACE "|" IPV6_INTERFACE ")$", "", 0},
    {"uuid1", UUID(1), "", 0},
    {"uuid3", UUID(3), "", 0},
    {"uuid4", UUID(4), "", 0},
    {"uuid5", UUID(5), "", 0},
    {"uuid6", UUID(6), "", 0},
    {"uuid7", UUID(7), "", 0},
    {"uuid8", UUID(8), "", 0},
    {"byte", BASE64("[A-Za-z0-9+/]"), "", 0},
    {"base64", BASE64("[A-Za-z0-9+/]"), "", 0},
    {"base64url", BASE64("[\\w-]"), "", 0},
};

const struct format *format_find(const char *name)
{
    for (size_t i = 0; name && i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    return NULL;
}
