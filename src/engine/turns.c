#include "engine/turns.h"

#include <string.h>

/* A chunk can take as long as hundreds of decode steps, so one step between chunks would be no progress at all. */
#define DECODE_SLICE 0.25

/* Fewer shared tokens are sooner read twice than waited for. */
#define WORTH_FOLLOWING 256

unsigned turns_mask(const struct turns *turns, int count, enum activity activity)
{
    unsigned mask = 0;
    for (int i = 0; i < count; i++)
        mask |= (unsigned)(turns->sequences[i] == activity) << i;
    return mask;
}

int turns_next_reader(struct turns *turns)
{
    if (!turns_mask(turns, WINDOW_ROWS, DECODING))
        turns->owed_seconds = 0;
    for (int i = 1; turns->owed_seconds <= 0 && i <= WINDOW_ROWS; i++) {
        const int sequence = (turns->last_reader + i) % WINDOW_ROWS;
        if (turns->sequences[sequence] == READING)
            return turns->last_reader = sequence;
    }
    return -1;
}

/* A chunk after which its conversation joins the window earns the others nothing, so that short prompts that came
 * together decode together. The sequences bound how many such chunks can follow each other. */
void turns_record_chunk(struct turns *turns, int sequence, double seconds)
{
    if (turns->sequences[sequence] != DECODING)
        turns->owed_seconds += DECODE_SLICE * seconds;
}

void turns_record_window(struct turns *turns, double seconds)
{
    turns->owed_seconds = seconds < turns->owed_seconds ? turns->owed_seconds - seconds : 0;
}

bool turns_should_follow(const struct reading *leader, const struct reading *follower)
{
    const struct token_list *prompt = &follower->prompt;
    const size_t shared = leader->done + WORTH_FOLLOWING;
    return leader->use_cache && follower->use_cache && fingerprints_equal(&leader->owner.id, &follower->owner.id) &&
           shared <= leader->prompt.count && shared <= prompt->count &&
           memcmp(leader->prompt.ids, prompt->ids, shared * sizeof *prompt->ids) == 0;
}
