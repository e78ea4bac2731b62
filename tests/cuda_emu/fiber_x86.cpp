#include "fiber.hpp"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "base/numbers.h"

/* Saves the registers that x86-64's calling convention preserves, and returns on the other stack. */
asm(R"(
    .pushsection .text
    .globl emu_swap_stacks
    .hidden emu_swap_stacks
    .type emu_swap_stacks, @function
emu_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size emu_swap_stacks, . - emu_swap_stacks
    .popsection
)");

namespace emu
{

GuardedMemory::GuardedMemory(size_t bytes, size_t alignment)
{
    const size_t page = getpagesize(), usable = ROUND_UP(bytes, page);
    mapped_bytes = usable + 2 * page;
    void *pages = mmap(nullptr, mapped_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        throw std::bad_alloc();
    mapping = static_cast<uint8_t *>(pages);
    if (mprotect(mapping + page, usable, PROT_READ | PROT_WRITE) != 0) {
        munmap(mapping, mapped_bytes);
        throw std::bad_alloc();
    }
    end = mapping + page + usable;
    begin = end - ROUND_UP(bytes, alignment);
}

GuardedMemory::~GuardedMemory()
{
    ASAN_UNPOISON_MEMORY_REGION(mapping, mapped_bytes); /* A stack may still hold frames. */
    munmap(mapping, mapped_bytes);
}

Fiber::Fiber()
{
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &bottom, &bytes);
    pthread_attr_destroy(&attributes);
}

Fiber::Fiber(const GuardedMemory &stack, int number, void (*entry)())
    : bottom(stack.begin), bytes(stack.end - stack.begin)
{
    /* Stacks that all began at a page's end would share a few sets of the cache. */
    const size_t stagger = number % 32 * 128;
    constexpr int saved_registers = 6;
    auto *frame = reinterpret_cast<void **>(stack.end - stagger) - 2; /* `entry`, and its null return address */
    frame[0] = reinterpret_cast<void *>(entry);
    pointer = frame - saved_registers;
}

} // namespace emu
