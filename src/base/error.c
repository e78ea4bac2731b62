#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_record(struct error *err, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    err->code = code;
}

void error_prefix(struct error *err, const char *context)
{
    const struct error cause = *err;
    error_record(err, cause.code, "%s: %s", context, cause.message);
}
