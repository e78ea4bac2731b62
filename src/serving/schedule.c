#include "serving/schedule.h"

#include <string.h>

/* A chunk can take as long as hundreds of decode steps, so one step between chunks would be no progress at all. */
#define DECODE_SLICE 0.25

/* Fewer shared tokens are sooner read twice than waited for. */
#define WORTH_FOLLOWING 256

unsigned schedule_mask(const struct schedule *schedule, int count, enum activity activity)
{
    unsigned mask = 0;
    for (int i = 0; i < count; i++)
        mask |= (unsigned)(schedule->sequences[i] == activity) << i;
    return mask;
}

int schedule_next_reader(struct schedule *schedule)
{
    if (!schedule_mask(schedule, MAX_DECODE_ROWS, DECODING))
        schedule->owed_seconds = 0;
    for (int i = 1; schedule->owed_seconds <= 0 && i <= MAX_DECODE_ROWS; i++) {
        const int sequence = (schedule->last_reader + i) % MAX_DECODE_ROWS;
        if (schedule->sequences[sequence] == READING)
            return schedule->last_reader = sequence;
    }
    return -1;
}

/* A chunk after which its conversation joins the decode step earns the others nothing, so that short prompts that came
 * together decode together. The sequences bound how many such chunks can follow each other. */
void schedule_record_chunk(struct schedule *schedule, int sequence, double seconds)
{
    if (schedule->sequences[sequence] != DECODING)
        schedule->owed_seconds += DECODE_SLICE * seconds;
}

void schedule_record_decode(struct schedule *schedule, double seconds)
{
    schedule->owed_seconds = seconds < schedule->owed_seconds ? schedule->owed_seconds - seconds : 0;
}

bool schedule_should_follow(const struct reading *leader, const struct reading *follower)
{
    const struct token_list *prompt = &follower->prompt;
    const size_t shared = leader->done + WORTH_FOLLOWING;
    return leader->use_cache && follower->use_cache && fingerprints_equal(&leader->owner.id, &follower->owner.id) &&
           shared <= leader->prompt.count && shared <= prompt->count &&
           memcmp(leader->prompt.ids, prompt->ids, shared * sizeof *prompt->ids) == 0;
}
