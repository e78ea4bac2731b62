/* The date and time of day of a moment. Any thread may ask. */
#pragma once

#include <stdbool.h>
#include <time.h>

bool calendar_local(time_t moment, struct tm *date);
bool calendar_utc(time_t moment, struct tm *date);
