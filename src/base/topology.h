/* Which of a machine's cores are worth a thread. */
#pragma once

#include <hwloc.h>

/* The fast physical cores that have a CPU in `allowed`, or the slow ones if it holds no fast core. */
int topology_fast_cores(hwloc_topology_t topology, hwloc_const_cpuset_t allowed);
