#include "cli/doctor/probes.h"

#include "base/clock.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/pages.h"

#define PIN_SECONDS 1.5
#define LARGEST_PIN (256 * MIB)
#define SMALLEST_PIN MIB
#define MOST_PINS 1024

/* The memory is mapped at once, but only takes RAM as it is locked. Other programs may grow meanwhile, so each step
 * looks at what is left. A refused step is halved, to close in on the limit. */
struct pin_limit probe_pin_limit(struct gpu *gpu, size_t ram)
{
    const size_t most = ram / 2 / SMALLEST_PIN * SMALLEST_PIN;
    const double deadline = clock_seconds() + PIN_SECONDS;
    uint8_t *pages = pages_allocate(most);
    const uint8_t *pins[MOST_PINS];
    int count = 0;
    struct pin_limit limit = {0};
    struct error refusal;
    for (size_t step = LARGEST_PIN; pages && limit.bytes < most && step >= SMALLEST_PIN && count < MOST_PINS;) {
        if (step > most - limit.bytes || machine_available_memory() < most + step) {
            step /= 2;
        } else if (gpu_pin(gpu, pages + limit.bytes, step, false, &refusal)) {
            pins[count++] = pages + limit.bytes;
            limit.bytes += step;
        } else {
            limit.reached = true;
            step /= 2;
        }
        if (clock_seconds() > deadline)
            break;
    }
    while (count)
        gpu_unpin(gpu, pins[--count]);
    pages_free(pages, most);
    return limit;
}
