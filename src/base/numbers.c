#include "base/numbers.h"

#include <float.h>
#include <stdio.h>
#include <stdlib.h>

static int compare_reals(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double numbers_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_reals);
    return count ? (values[(count - 1) / 2] + values[count / 2]) / 2 : 0;
}

int numbers_shortest_digits(double value)
{
    for (int digits = 1;; digits++) {
        char text[32];
        snprintf(text, sizeof text, "%.*e", digits - 1, value);
        if (digits == DBL_DECIMAL_DIG || strtod(text, NULL) == value)
            return digits;
    }
}
