#include "serving/meter.h"

#include "base/clock.h"
#include "base/machine.h"

struct meter meter_start(struct engine *engine)
{
    return (struct meter){engine, clock_seconds(), engine_expert_counts(engine), machine_disk_bytes_read()};
}

double meter_seconds(const struct meter *meter)
{
    return clock_seconds() - meter->started;
}

struct phase meter_read(const struct meter *meter, int requests)
{
    const double seconds = meter_seconds(meter);
    return (struct phase){
        .seconds = seconds,
        .own_seconds = seconds / requests,
        .experts = expert_counts_since(engine_expert_counts(meter->engine), &meter->experts),
        .disk_bytes = machine_disk_bytes_read() - meter->disk_bytes,
    };
}
