/* The pause in a loop that spins. */
#pragma once

/* Without it an x86 core starves its sibling thread, and leaves the loop slowly. Other processors do without. */
static inline void cpu_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}
