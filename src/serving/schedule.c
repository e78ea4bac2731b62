#include "serving/schedule.h"

#include <string.h>

/* A chunk can take as long as hundreds of decode steps, so one step between chunks would be no progress at all. */
#define DECODE_SLICE 0.25

/* Fewer shared tokens are sooner computed twice than waited for. */
#define WORTH_FOLLOWING 256

int schedule_next_prefill(struct schedule *schedule, unsigned prefilling, unsigned decoding)
{
    if (!decoding)
        schedule->owed_seconds = 0;
    for (int i = 1; schedule->owed_seconds <= 0 && i <= MAX_SEQUENCES; i++) {
        const int sequence = (schedule->last_prefill + i) % MAX_SEQUENCES;
        if (prefilling >> sequence & 1)
            return schedule->last_prefill = sequence;
    }
    return -1;
}

/* The last chunk of a prompt earns decode no time, so that short prompts that came together decode together. The
 * number of sequences bounds how many such chunks can follow each other. */
void schedule_record_chunk(struct schedule *schedule, double seconds, bool joins_decode)
{
    if (!joins_decode)
        schedule->owed_seconds += DECODE_SLICE * seconds;
}

void schedule_record_decode(struct schedule *schedule, double seconds)
{
    schedule->owed_seconds = seconds < schedule->owed_seconds ? schedule->owed_seconds - seconds : 0;
}

bool schedule_should_follow(const struct prefill *leader, const struct prefill *follower)
{
    const struct token_list *prompt = &follower->prompt;
    const size_t shared = leader->done + WORTH_FOLLOWING;
    return leader->use_cache && follower->use_cache && fingerprints_equal(&leader->owner.id, &follower->owner.id) &&
           shared <= leader->prompt.count && shared <= prompt->count &&
           memcmp(leader->prompt.ids, prompt->ids, shared * sizeof *prompt->ids) == 0;
}
