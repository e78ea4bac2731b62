#include "stage/pages.h"

#include <stdlib.h>

#include "base/numbers.h"

bool page_table_init(struct page_table *table, int32_t *numbers, int sequences, int width, struct error *err)
{
    *table = (struct page_table){
        .numbers = numbers, .width = width, .references = calloc((size_t)sequences * width, sizeof(int))};
    return table->references || error_no_memory(err, "the page table");
}

void page_table_free(struct page_table *table)
{
    free(table->references);
}

static int take_page(struct page_table *table)
{
    int number = 0;
    while (table->references[number])
        number++;
    table->references[number] = 1;
    table->extent = MAX(table->extent, number + 1);
    table->changed = true;
    return number;
}

void page_table_grow(struct page_table *table, int sequence, int count)
{
    while (table->counts[sequence] < count)
        page_table_row(table, sequence)[table->counts[sequence]++] = take_page(table);
}

void page_table_cut(struct page_table *table, int sequence, int count)
{
    while (table->counts[sequence] > count)
        table->references[page_table_row(table, sequence)[--table->counts[sequence]]]--;
    while (table->extent && !table->references[table->extent - 1])
        table->extent--;
}

void page_table_share(struct page_table *table, int sequence, int source, int count)
{
    page_table_cut(table, sequence, source == sequence ? count : 0);
    for (int i = table->counts[sequence]; i < count; i++) {
        const int32_t number = page_table_row(table, source)[i];
        page_table_row(table, sequence)[table->counts[sequence]++] = number;
        table->references[number]++;
        table->changed = true;
    }
}

int page_table_unshare(struct page_table *table, int sequence, int index)
{
    int32_t *entry = &page_table_row(table, sequence)[index];
    const int shared = *entry;
    if (table->references[shared] == 1)
        return -1;
    *entry = take_page(table);
    table->references[shared]--;
    return shared;
}
