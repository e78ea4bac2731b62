#include "serving/scheduler_internals.h"

#include "base/numbers.h"
#include "serving/meter.h"
#include "serving/recovery.h"

/* One pass over the unfinished requests in order of arrival, which takes at most one of them from the queue. */
struct round {
    struct scheduler *scheduler;
    struct admission admission;
    unsigned undecided, granted; /* of the sequences that have a request */
};

static unsigned sequences_in_use(const struct scheduler *scheduler)
{
    unsigned mask = 0;
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (scheduler->active[sequence].request)
            mask |= 1U << sequence;
    return mask;
}

static unsigned idle_sequences(const struct scheduler *scheduler)
{
    return all_sequences(scheduler->info->sequences) & ~sequences_in_use(scheduler);
}

struct claim seating_claim(const struct scheduler *scheduler, const struct request *request, bool is_running)
{
    const size_t context = (size_t)scheduler->info->context, prompt = request->params.prompt.count;
    const int limit = request->params.reply.max_tokens;
    const size_t most = limit == OPTION_AUTO ? context : MIN(context, prompt + (size_t)limit);
    return (struct claim){MIN(prompt + request->result.generated + (size_t)scheduler->info->spec_rows, most), most,
                          is_running};
}

static bool can_be_held(const void *engine, const size_t lengths[MAX_SEQUENCES])
{
    return engine_fits(engine, lengths, KV_HELD);
}

static struct round begin_round(struct scheduler *scheduler)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        scheduler->active[sequence].shortest_follower = SIZE_MAX;
    const struct occupancy memory = {can_be_held, .context = scheduler->engine};
    return (struct round){scheduler, {memory, memory}, .undecided = sequences_in_use(scheduler)};
}

/* The oldest undecided request that came before `arrival`, or NULL. */
static const struct active_request *find_elder(const struct round *round, uint64_t arrival)
{
    const struct active_request *oldest = NULL;
    for (int sequence = 0; sequence < round->scheduler->info->sequences; sequence++) {
        const struct active_request *active = &round->scheduler->active[sequence];
        if (round->undecided >> sequence & 1 && active->request->arrival < arrival) {
            arrival = active->request->arrival;
            oldest = active;
        }
    }
    return oldest;
}

static void decide_elders(struct round *round, uint64_t arrival)
{
    for (const struct active_request *active; (active = find_elder(round, arrival));) {
        const struct claim claim = seating_claim(round->scheduler, active->request, !active->is_paused);
        round->granted |= (unsigned)admission_grant(&round->admission, claim) << active->sequence;
        round->undecided &= ~(1U << active->sequence);
    }
}

static struct prefill prefill_of(const struct request *request)
{
    return (struct prefill){request->params.prompt, request->params.use_cache, .owner = request->params.owner,
                            .pictures = request->params.pictures};
}

static bool is_prefilling(const struct active_request *active)
{
    return active->request && active->request->state == REQUEST_PREFILLING && !active->is_paused;
}

/* The prompt in prefill that this request had better wait for, or NULL. */
static struct active_request *find_leader(struct scheduler *scheduler, const struct request *request)
{
    const struct prefill follower = prefill_of(request);
    for (int sequence = 0; scheduler->info->cache_ram && sequence < scheduler->info->sequences; sequence++) {
        struct active_request *active = &scheduler->active[sequence];
        if (is_prefilling(active) && schedule_should_follow(&active->prefill, &follower))
            return active;
    }
    return NULL;
}

static bool may_start(void *context, const struct request *request)
{
    struct round *round = context;
    struct active_request *leader = find_leader(round->scheduler, request);
    if (leader) {
        leader->shortest_follower = MIN(leader->shortest_follower, request->params.prompt.count);
        prefix_cache_expect_follower(&leader->prefill, &request->params.prompt);
        return false;
    }
    decide_elders(round, request->arrival);
    return admission_grant(&round->admission, seating_claim(round->scheduler, request, false));
}

static void pause_request(struct scheduler *scheduler, struct active_request *active)
{
    scheduler_await_lagging(scheduler);
    struct error err;
    if (!active->output.over && !recovery_pause(scheduler->engine, scheduler->cache, active, &err))
        reply_output_fail(&active->output, &err);
    scheduler_retire_if_over(scheduler, active);
}

static void resume_request(struct scheduler *scheduler, struct active_request *active)
{
    scheduler_await_lagging(scheduler);
    struct error err;
    if (!recovery_resume(scheduler->engine, scheduler->cache, active, &err))
        reply_output_fail(&active->output, &err);
    scheduler_retire_if_over(scheduler, active);
}

/* Those of these idle sequences whose loss would cost nothing. */
static unsigned find_redundant(struct scheduler *scheduler, unsigned idle)
{
    unsigned redundant = 0;
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (idle >> sequence & 1 && prefix_cache_covers(scheduler->cache, sequence))
            redundant |= 1U << sequence;
    scheduler->newly_idle &= ~idle;
    return redundant;
}

/* A lone user who has asked for no caching should not pay for the VRAM of the last prompt. */
static unsigned find_unwanted(struct scheduler *scheduler, unsigned idle)
{
    const struct scheduler_load load = scheduler_load(scheduler);
    unsigned unwanted = 0;
    for (int sequence = 0; load.running + load.waiting == 1 && sequence < scheduler->info->sequences; sequence++)
        unwanted |= (unsigned)!scheduler->active[sequence].prefill.use_cache << sequence;
    return unwanted & idle;
}

static void empty_sequences(struct scheduler *scheduler, unsigned sequences)
{
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++) {
        if (sequences >> sequence & 1 && engine_tokens(scheduler->engine, sequence)->count) {
            scheduler_await_lagging(scheduler);
            engine_truncate(scheduler->engine, sequence, 0);
        }
    }
}

/* Empties those of the idle sequences that are redundant, or for which the round has left no memory. */
static void release_idle(struct round *round, unsigned idle, unsigned redundant)
{
    struct scheduler *scheduler = round->scheduler;
    struct idle_sequence held[MAX_SEQUENCES] = {0};
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if ((idle & ~redundant) >> sequence & 1)
            held[sequence] = (struct idle_sequence){engine_tokens(scheduler->engine, sequence)->count,
                                                    scheduler->starts - scheduler->idle_since[sequence]};
    empty_sequences(scheduler,
                    (idle & redundant) | admission_evict_idle(&round->admission, held, scheduler->most_idle));
}

void scheduler_release_idle(struct scheduler *scheduler, int spared)
{
    empty_sequences(scheduler, idle_sequences(scheduler) & ~(1U << spared));
}

/* Gives a prompt a sequence, which holds as much of it as the prefix cache has. The others make room first. */
static bool seat(struct round *round, struct prefill *prefill, struct error *err)
{
    struct scheduler *scheduler = round->scheduler;
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (is_prefilling(&scheduler->active[sequence]))
            prefix_cache_share_progress(scheduler->cache, &scheduler->active[sequence].prefill);
    const unsigned idle = idle_sequences(scheduler),
                   redundant = find_redundant(scheduler, idle) | find_unwanted(scheduler, idle);
    prefill->sequence = prefix_cache_choose(scheduler->cache, prefill, idle, redundant);
    release_idle(round, idle & ~(1U << prefill->sequence), redundant);
    return prefix_cache_resume(scheduler->cache, prefill, idle, err);
}

/* The model's files are checked again, since the request may have waited long. */
static void start_request(struct round *round, struct request *request)
{
    struct scheduler *scheduler = round->scheduler;
    scheduler_await_lagging(scheduler);
    scheduler->starts++;
    scheduler->most_idle = MAX(scheduler->most_idle, scheduler_load(scheduler).running);
    const bool same_files = engine_check_files(scheduler->info, &request->failure);
    const struct meter meter = meter_start(scheduler->engine);
    struct prefill prefill = prefill_of(request);
    if (!same_files || !seat(round, &prefill, &request->failure)) {
        scheduler_end_request(scheduler, request, REQUEST_FAILED);
        return;
    }
    struct active_request *active = &scheduler->active[prefill.sequence];
    *active = (struct active_request){request, prefill.sequence, .prefill = prefill};
    request->state = REQUEST_PREFILLING;
    reply_output_open(&active->output, scheduler->engine, request);
    request->result.sequence = prefill.sequence;
    request->result.cached = prefill.cached;
    request->result.prefill = meter_read(&meter, 1);
    scheduler_retire_if_over(scheduler, active);
}

/* Decides for every request, and pauses those that get no memory. Returns the one that is to start, or NULL. */
static struct request *run_round(struct round *round)
{
    struct scheduler *scheduler = round->scheduler;
    struct request *request =
        idle_sequences(scheduler) ? request_queue_take(&scheduler->queue, may_start, round) : NULL;
    decide_elders(round, UINT64_MAX);
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++) {
        struct active_request *active = &scheduler->active[sequence];
        if (active->request && !active->is_paused && !(round->granted >> sequence & 1))
            pause_request(scheduler, active);
    }
    return request;
}

/* Paused requests resume only after the last round, since one that starts may be older than they are. */
void seating_update(struct scheduler *scheduler)
{
    struct round round = begin_round(scheduler);
    for (struct request *request; (request = run_round(&round)); round = begin_round(scheduler))
        start_request(&round, request);
    if (!round.granted)
        return;
    const unsigned idle = idle_sequences(scheduler);
    release_idle(&round, idle, find_redundant(scheduler, idle & scheduler->newly_idle));
    for (int sequence = 0; sequence < scheduler->info->sequences; sequence++)
        if (round.granted >> sequence & 1 && scheduler->active[sequence].is_paused)
            resume_request(scheduler, &scheduler->active[sequence]);
}
