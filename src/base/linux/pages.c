#include "base/pages.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text_file.h"

#define HUGE_PAGE_BYTES (2 * MIB)
#define HUGE_PAGE_SETTING "/sys/kernel/mm/transparent_hugepage/enabled"
#define POPULATED_BYTES (8 * MIB)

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

const char *pages_huge_advice(void)
{
    struct buffer setting = {0};
    struct error absent;
    const bool refused =
        file_read_all(HUGE_PAGE_SETTING, &setting, &absent) && setting.data && strstr(setting.data, "[never]");
    buffer_free(&setting);
    return refused ? "as root: echo madvise > " HUGE_PAGE_SETTING : NULL;
}
