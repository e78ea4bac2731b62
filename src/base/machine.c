#include "base/machine.h"

#include <math.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/numbers.h"
#include "base/topology.h"

#define DISK_BLOCK_BYTES 512

/* 0 if the system does not tell. */
static int fast_cores(void)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return 0;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    int cores = 0;
    if (allowed && hwloc_topology_load(topology) == 0 &&
        hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        cores = topology_fast_cores(topology, allowed);
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(topology);
    return cores;
}

int machine_default_threads(void)
{
    const int cores = fast_cores(), cpus = machine_usable_cpus();
    return cores ? MIN(cores, cpus) : cpus;
}

int machine_usable_cpus(void)
{
    cpu_set_t mask;
    const long cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)fmax(1, fmin((double)cpus, cgroup_cpu_quota("")));
}

size_t machine_available_memory(void)
{
    return cgroup_available_memory("");
}

size_t machine_disk_bytes_read(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (size_t)usage.ru_inblock * DISK_BLOCK_BYTES : 0;
}
