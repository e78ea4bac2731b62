#include "format/token_list.h"

#include <stdlib.h>

bool token_list_append(struct token_list *list, int32_t id, struct error *err)
{
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 64;
        int32_t *ids = realloc(list->ids, capacity * sizeof *ids);
        if (!ids)
            return error_no_memory(err, "a list of tokens");
        list->ids = ids;
        list->capacity = capacity;
    }
    list->ids[list->count++] = id;
    return true;
}

void token_list_free(struct token_list *list)
{
    free(list->ids);
    *list = (struct token_list){0};
}
