#include "engine/cache/placement.h"

#include <string.h>

#include "base/numbers.h"

static bool opens_turn(const struct tokenizer *tokenizer, int32_t id)
{
    static const char *const openers[] = {"<|im_start|>", "<|start_of_role|>", "<|start_header_id|>", "<start_of_turn>",
                                          "<|system|>",   "<|user|>",          "<|assistant|>"};
    for (size_t i = 0; i < COUNT_OF(openers); i++)
        if (gguf_string_equals(tokenizer_piece(tokenizer, id), openers[i]))
            return true;
    return false;
}

static struct turn_marks collect(const struct tokenizer *tokenizer, int vocabulary,
                                 bool (*is_mark)(const struct tokenizer *, int32_t))
{
    struct turn_marks marks = {0};
    for (int32_t id = 0; tokenizer && id < vocabulary && marks.count < (int)COUNT_OF(marks.ids); id++)
        if (is_mark(tokenizer, id))
            marks.ids[marks.count++] = id;
    return marks;
}

struct turn_marks placement_find_marks(const struct tokenizer *tokenizer, int vocabulary)
{
    const struct turn_marks openers = collect(tokenizer, vocabulary, opens_turn);
    return openers.count ? openers : collect(tokenizer, vocabulary, tokenizer_ends_reply);
}

/* A boundary lies just after a mark, since any turn that follows begins with the same one. */
static bool is_boundary(const struct placement *p, size_t position)
{
    for (int i = 0; i < p->marks->count; i++)
        if (p->prompt.ids[position - 1] == p->marks->ids[i])
            return true;
    return false;
}

/* The last boundary before `limit`, or 0. */
static size_t boundary_before(const struct placement *p, size_t limit)
{
    for (size_t position = limit; position > 1;)
        if (is_boundary(p, --position))
            return position;
    return 0;
}

/* The mark that opens the first turn is among the first two tokens, perhaps after a BOS. */
static size_t system_prompt_end(const struct placement *p)
{
    for (size_t position = 3; position < p->prompt.count; position++)
        if (is_boundary(p, position))
            return position;
    return 0;
}

/* Asks for a checkpoint at `position`, or shortly before: an earlier one serves the same prompts for a few more tokens
 * of reading, and a later one does not serve them at all. */
static void want(size_t done, size_t position, struct planned_step *step)
{
    if (position <= done + WINDOW_ROWS || position > step->end + WINDOW_ROWS)
        return;
    if (position >= step->end) {
        step->keep_end = true;
        return;
    }
    position = MIN(position, step->end - WINDOW_ROWS - 1);
    if (position <= done + WINDOW_ROWS || step->snapshot_count == MAX_SNAPSHOTS)
        return;
    int at = 0;
    while (at < step->snapshot_count && step->snapshots[at] + WINDOW_ROWS < position)
        at++;
    if (at < step->snapshot_count && step->snapshots[at] <= position + WINDOW_ROWS) {
        step->snapshots[at] = MIN(step->snapshots[at], position);
        return;
    }
    memmove(&step->snapshots[at + 1], &step->snapshots[at], (size_t)(step->snapshot_count++ - at) * sizeof(size_t));
    step->snapshots[at] = position;
}

struct planned_step placement_plan(const struct placement *p, size_t done)
{
    const size_t count = p->prompt.count;
    if (count - done <= WINDOW_ROWS)
        return (struct planned_step){.end = MIN(count, done + p->chunk)};

    /* The last tokens run as a window, which is cheap, after a checkpoint that serves the same prompt again. */
    const size_t reply = boundary_before(p, count);
    const size_t tail = count - reply <= WINDOW_ROWS ? reply : count - 1;
    struct planned_step step = {.end = MIN(tail, done + p->chunk)};
    step.keep_end = count - step.end <= WINDOW_ROWS;

    /* By falling importance, since a step has room for only a few. */
    want(done, reply, &step);
    want(done, system_prompt_end(p), &step);
    want(done, MIN(p->departure, tail), &step);
    want(done, boundary_before(p, reply), &step);
    for (size_t limit = CHECKPOINT_INTERVAL; limit + CHECKPOINT_INTERVAL / 4 < count; limit += CHECKPOINT_INTERVAL) {
        const size_t turn = boundary_before(p, limit);
        want(done, turn + CHECKPOINT_INTERVAL / 2 > limit ? turn : limit, &step);
    }
    return step;
}
