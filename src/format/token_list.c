#include "format/token_list.h"
#include "base/numbers.h"

#include <stdlib.h>

bool token_list_append(struct token_list *list, int32_t id, struct error *err)
{
    if (list->limit && list->count >= list->limit)
        return error_set(err, ERROR_USAGE, "the prompt has more than %zu tokens; shorten it or raise --ctx",
                         list->limit);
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

bool token_list_check(const struct token_list *list, size_t vocabulary, struct error *err)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] < 0 || (size_t)list->ids[i] >= vocabulary)
            return error_set(err, ERROR_USAGE, "token %zu has the id %d, but this model's ids are 0 to %zu", i + 1,
                             list->ids[i], vocabulary - 1);
    return true;
}

size_t tokens_common_prefix(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count)
{
    const size_t most = MIN(a_count, b_count);
    size_t count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}
