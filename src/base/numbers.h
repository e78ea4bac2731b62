/* Small arithmetic that C lacks. */
#pragma once

#include <stddef.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(n, unit) (((n) + (unit)-1) / (unit))
#define ROUND_UP(n, unit) (DIVIDE_UP(n, unit) * (unit))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Sorts the values. 0 if there are none. */
double numbers_median(double *values, size_t count);

/* The fewest significant digits that read back as this value. */
int numbers_shortest_digits(double value);
