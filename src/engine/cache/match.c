#include "engine/cache/match.h"

#include "base/numbers.h"

size_t match_common_prefix(const int32_t *a, size_t a_count, const int32_t *b, size_t b_count)
{
    const size_t most = MIN(a_count, b_count);
    size_t count = 0;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}

size_t match_note(struct match *match, const int32_t *tokens, size_t count)
{
    const size_t common = match_common_prefix(match->prompt.ids, match->prompt.count - 1, tokens, count);
    if (common > match->common || (common == match->common && count > match->length)) {
        match->common = common;
        match->length = count;
    }
    return common;
}

bool match_consider(struct match *match, const int32_t *tokens, size_t count)
{
    const size_t common = match_note(match, tokens, count);
    if (common <= match->usable || (common < count && !match->rewinds))
        return false;
    match->usable = common;
    return true;
}
