#include "serving/prefix_cache/match.h"

#include "base/numbers.h"

size_t match_note(struct match *match, const int32_t *tokens, size_t count)
{
    const size_t common = tokens_common_prefix(match->prompt.ids, match->prompt.count - 1, tokens, count);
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
