#include "base/calendar.h"

bool calendar_local(time_t moment, struct tm *date)
{
    return localtime_r(&moment, date) != NULL;
}

bool calendar_utc(time_t moment, struct tm *date)
{
    return gmtime_r(&moment, date) != NULL;
}
