#include "base/machine.h"

#include <math.h>
#include <sched.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/numbers.h"
#include "base/topology.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define POPULATED_BYTES (8 * MIB)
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

size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t whole_pages(size_t bytes)
{
    return ROUND_UP(MAX(bytes, 1), page_size());
}

void *pages_allocate(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    /* Only aligned ranges get huge pages, so map more than is needed and give the ends back. */
    const size_t kept = whole_pages(bytes), slack = kept >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    uint8_t *mapping = mmap(NULL, kept + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    if (!slack)
        return mapping;
    const size_t before = -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    if (before)
        munmap(mapping, before);
    munmap(mapping + before + kept, slack - before);
    madvise(mapping + before, kept, MADV_HUGEPAGE);
    return mapping + before;
}

void pages_populate(const void *pages, size_t bytes)
{
    /* In pieces, because no other thread can map memory during the call. */
    for (size_t done = 0; done < bytes; done += POPULATED_BYTES)
        madvise((uint8_t *)pages + done, MIN(POPULATED_BYTES, bytes - done), MADV_POPULATE_READ);
}

void pages_free(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, whole_pages(bytes));
}
