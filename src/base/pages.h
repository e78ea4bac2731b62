/* Memory in whole pages, straight from the system. */
#pragma once

#include <stddef.h>

/* Zeroed, page-aligned memory, on huge pages where the system grants them. NULL on failure. */
void *pages_allocate(size_t bytes);
void pages_free(void *pages, size_t bytes);
size_t page_size(void);

/* Enters mapped pages into the page tables, from disk if need be, where the system can (Linux 5.14). */
void pages_populate(const void *pages, size_t bytes);

/* What the user must do for huge pages, if the system has them switched off. Otherwise NULL. */
const char *pages_huge_advice(void);
