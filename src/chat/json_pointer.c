#include "chat/json_pointer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* Undoes the escapes of a URI and of a JSON pointer, in place. */
static void unescape(char *text)
{
    char *out = text;
    for (const char *in = text; *in; out++) {
        if (in[0] == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2])) {
            *out = (char)strtol((char[]){in[1], in[2], 0}, NULL, 16);
            in += 3;
        } else if (in[0] == '~' && (in[1] == '0' || in[1] == '1')) {
            *out = in[1] == '0' ? '~' : '/';
            in += 2;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
}

static const json_t *child_named(const json_t *parent, char *name)
{
    unescape(name);
    if (!json_is_array(parent))
        return json_object_get(parent, name);
    return *name && !name[strspn(name, "0123456789")] ? json_array_get(parent, strtoul(name, NULL, 10)) : NULL;
}

const json_t *json_pointer_follow(const json_t *root, char *pointer)
{
    const json_t *target = strcmp(text_split_off(&pointer, "/"), "#") == 0 ? root : NULL;
    while (pointer)
        target = child_named(target, text_split_off(&pointer, "/"));
    return target;
}
