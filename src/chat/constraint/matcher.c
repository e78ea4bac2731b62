/* Each reading of the text so far is a frame, for the innermost shape, with a chain of callers. Callers never change,
 * so readings share them and a trial is undone by forgetting. Every reading can be completed on its own, so dropping
 * one for lack of room only narrows the choice. The exception is a reading within a key or a unique item that still
 * looks like an earlier one: a byte is then taken only if a search finds a way on to a new one. */
#include "chat/constraint/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/frame.h"

/* The readings of one text that are followed at once. Alternatives within alternatives multiply. */
#define MAX_BREADTH (4 * MAX_ALTERNATIVES)

#define MAX_CALLERS 32768
#define END_OF_TEXT 256

/* Between JSON's tokens may come one space, or a newline with this much indentation. */
#define MAX_INDENT 40

/* The most bytes that a search for a new key or item tries out. */
#define MAX_SEARCH 16384

#define MAX_LEVELS (MAX_TRIAL + MAX_SEARCH + 4)
#define MAX_READINGS ((MAX_TRIAL + 3) * MAX_BREADTH + 4 * MAX_SEARCH)

struct caller {
    struct frame frame;
    uint64_t resumed; /* the step in which it last went on */
};

struct level {
    size_t readings, callers; /* how many there are, up to and with this level */
    bool may_repeat;          /* some reading is within a key or a unique item that may turn out to be an old one */
};

struct matcher {
    const struct rule *start;
    uint64_t step, work;
    int byte;
    bool complete, searching;
    struct buffer text; /* with the bytes on trial */

    /* Level 1 is the committed text, and each byte on trial adds one. */
    size_t top;
    struct level levels[MAX_LEVELS];
    struct frame readings[MAX_READINGS];
    struct caller callers[MAX_CALLERS];
    int32_t moved[MAX_CALLERS];
};

static struct level *next_level(struct matcher *m)
{
    return &m->levels[m->top + 1];
}

static bool is_full(struct matcher *m)
{
    return next_level(m)->readings == MIN(m->levels[m->top].readings + MAX_BREADTH, MAX_READINGS);
}

/* The frame has taken the byte. */
static void keep(struct matcher *m, const struct frame *frame)
{
    if (!is_full(m))
        m->readings[next_level(m)->readings++] = *frame;
}

static void feed(struct matcher *m, const struct frame *frame);

static void enter(struct matcher *m, const struct rule *rule, int32_t caller, int depth)
{
    for (const struct shape *shape = rule->shapes; shape && !is_full(m); shape = shape->next) {
        if (depth + shape->depth > MAX_DEPTH)
            continue;
        struct frame frame;
        memset(&frame, 0, sizeof frame); /* an initialiser would clear only the first cursor */
        frame.shape = shape;
        frame.caller = caller;
        frame.depth = (uint8_t)depth;
        feed(m, &frame);
    }
}

/* Gives the byte to `rule`, after which the frame goes on in `phase`. */
static void call(struct matcher *m, struct frame frame, enum phase phase, const struct rule *rule)
{
    struct level *level = next_level(m);
    const struct level before = *level;
    if (before.callers == MAX_CALLERS)
        return;
    frame.phase = (uint8_t)phase;
    frame.space = 0;
    frame.start = (uint32_t)m->text.length;
    m->callers[level->callers++] = (struct caller){frame, 0};
    enter(m, rule, (int32_t)before.callers, frame.depth + (frame.shape->kind != SHAPE_PAIR));
    if (level->readings == before.readings)
        level->callers = before.callers;
    else
        level->may_repeat |= frame_forbids_repeats(&frame);
}

/* Whether the key or item that the frame waits for equals an earlier one; or still may, unless it has `ended`. */
static bool repeats(struct matcher *m, const struct frame *frame, bool ended)
{
    return frame_forbids_repeats(frame) && frame_repeats(frame, &m->text, ended, &m->work);
}

/* Gives the byte to the caller. Readings that end together merge here, or overlapping choices would multiply. */
static void leave(struct matcher *m, const struct frame *frame)
{
    if (frame->caller == NO_CALLER) {
        m->complete |= m->byte == END_OF_TEXT;
        return;
    }
    struct caller *caller = &m->callers[frame->caller];
    if (caller->resumed == m->step)
        return;
    caller->resumed = m->step;
    const struct level before = *next_level(m);
    feed(m, &caller->frame);
    /* Checked last, since it reads all the earlier keys or items and few bytes get this far. */
    if (m->levels[m->top].may_repeat && next_level(m)->readings > before.readings && repeats(m, &caller->frame, true))
        *next_level(m) = before;
}

static uint32_t first_with_byte(const struct literals *literals, struct literal_cursor cursor, int byte)
{
    while (cursor.first < cursor.end) {
        const uint32_t middle = cursor.first + (cursor.end - cursor.first) / 2;
        const struct literal *literal = &literals->items[middle];
        if (literal->length <= cursor.offset || (uint8_t)literal->text[cursor.offset] < byte)
            cursor.first = middle + 1;
        else
            cursor.end = middle;
    }
    return cursor.first;
}

static bool narrow(const struct literals *literals, struct literal_cursor *cursor, int byte)
{
    if (cursor->offset == 0)
        *cursor = (struct literal_cursor){.end = literals->count};
    cursor->first = first_with_byte(literals, *cursor, byte);
    cursor->end = first_with_byte(literals, *cursor, byte + 1);
    cursor->offset++;
    return cursor->first < cursor->end;
}

static void feed_literals(struct matcher *m, struct frame frame)
{
    const struct literal *shortest = &frame.shape->literals.items[frame.literal.first];
    if (shortest->length == frame.literal.offset && shortest->then)
        enter(m, shortest->then, frame.caller, frame.depth);
    else if (shortest->length == frame.literal.offset)
        leave(m, &frame);
    if (narrow(&frame.shape->literals, &frame.literal, m->byte))
        keep(m, &frame);
}

static void punctuate(struct matcher *m, struct frame frame, int mark, enum phase phase)
{
    frame.phase = (uint8_t)phase;
    frame.space = 0;
    if (m->byte == mark)
        keep(m, &frame);
}

/* An item may be read in several ways, which would pile up from item to item. */
static void separate(struct matcher *m, struct frame frame)
{
    for (size_t i = m->levels[m->top].readings; i < next_level(m)->readings; i++)
        if (m->readings[i].phase == ITEM && frames_are_level(&m->readings[i], &frame))
            return;
    frame.phase = ITEM;
    frame.space = 0;
    next_level(m)->may_repeat |= frame_forbids_repeats(&frame);
    keep(m, &frame);
}

static void feed_space(struct matcher *m, struct frame frame)
{
    if (m->searching)
        return;
    const bool indents = frame.space && frame.space <= MAX_INDENT && (m->byte == ' ' || m->byte == '\t');
    if (indents || (!frame.space && m->byte == '\n'))
        frame.space++;
    else if (!frame.space && m->byte == ' ')
        frame.space = MAX_INDENT + 1;
    else
        return;
    keep(m, &frame);
}

static void feed_array(struct matcher *m, struct frame frame)
{
    const struct rule *plain = frame_plain_item(&frame), *wanted = frame_wanted_item(&frame);
    feed_space(m, frame);
    if (frame.phase != ITEM && frame_may_close(&frame))
        punctuate(m, frame, ']', CLOSED);
    if (frame.phase == SEPARATOR) {
        if (m->byte == ',' && (plain || wanted))
            separate(m, frame);
        return;
    }
    frame.count++;
    if (plain)
        call(m, frame, SEPARATOR, plain);
    frame.found++;
    if (wanted)
        call(m, frame, SEPARATOR, wanted);
}

static void feed_key(struct matcher *m, struct frame frame)
{
    const struct object_rule *object = &frame.shape->object;
    if (!narrow(&object->members, &frame.literal, m->byte) ||
        !frame_offers_member(&frame, frame.literal.first, frame.literal.end, &m->work))
        return;
    const struct literal *member = &object->members.items[frame.literal.first];
    frame.phase = REST_OF_KEY;
    frame.space = 0;
    if (member->length == frame.literal.offset) {
        frame.phase = COLON;
        frame.value = member->then;
        frame.literal.offset = 0;
        frame.position = member->place + 1;
        frame.count++;
        frame.written |= object->any_order || object->needs ? (uint64_t)1 << member->place : 0;
    }
    keep(m, &frame);
}

static void begin_member(struct matcher *m, struct frame frame)
{
    feed_key(m, frame);
    for (const struct other_members *others = frame.shape->object.others; others; others = others->next) {
        if (!frame_offers_other(&frame, others))
            continue;
        struct frame next = frame;
        next.value = others->value;
        next.count++;
        next.unlisted++;
        next.found |= others->wanted;
        call(m, next, COLON, others->key);
    }
}

static void feed_object(struct matcher *m, const struct frame *frame)
{
    if (frame->phase == REST_OF_KEY) {
        feed_key(m, *frame);
        return;
    }
    feed_space(m, *frame);
    if ((frame->phase == FIRST_ITEM || frame->phase == SEPARATOR) && frame_may_close(frame))
        punctuate(m, *frame, '}', CLOSED);
    if (frame->phase == FIRST_ITEM || frame->phase == ITEM)
        begin_member(m, *frame);
    else if (frame->phase == COLON)
        punctuate(m, *frame, ':', VALUE);
    else if (frame->phase == VALUE)
        call(m, *frame, SEPARATOR, frame->value);
    else if (m->byte == ',' && frame_offers_any(frame, &m->work))
        separate(m, *frame);
}

static void feed_bare_object(struct matcher *m, const struct frame *frame)
{
    if (frame->phase == REST_OF_KEY) {
        feed_key(m, *frame);
    } else if (frame->phase == COLON) {
        call(m, *frame, ITEM, frame->value);
    } else {
        begin_member(m, *frame);
        if (frame_may_close(frame))
            leave(m, frame);
    }
}

static void feed_container(struct matcher *m, struct frame frame)
{
    const bool is_array = frame.shape->kind == SHAPE_ARRAY;
    if (frame.phase == OPENING)
        frame.opening = (uint32_t)m->text.length;
    if (!is_array && frame.shape->object.bare)
        feed_bare_object(m, &frame);
    else if (frame.phase == OPENING)
        punctuate(m, frame, is_array ? '[' : '{', FIRST_ITEM);
    else if (frame.phase == CLOSED)
        leave(m, &frame);
    else if (is_array)
        feed_array(m, frame);
    else
        feed_object(m, &frame);
}

static void feed_scalar(struct matcher *m, struct frame frame)
{
    const struct shape *shape = frame.shape;
    const bool is_text = shape->kind == SHAPE_TEXT;
    if (is_text ? text_may_end(&shape->text, &frame.text) : number_may_end(&shape->number, &frame.number))
        leave(m, &frame);
    if (is_text ? text_feed(&shape->text, &frame.text, m->byte) : number_feed(&shape->number, &frame.number, m->byte))
        keep(m, &frame);
}

static void feed(struct matcher *m, const struct frame *frame)
{
    m->work++;
    switch (frame->shape->kind) {
    case SHAPE_LITERALS:
        feed_literals(m, *frame);
        break;
    case SHAPE_PAIR:
        if (frame->phase == OPENING)
            call(m, *frame, CLOSED, frame->shape->pair[0]);
        else
            enter(m, frame->shape->pair[1], frame->caller, frame->depth);
        break;
    case SHAPE_NUMBER:
    case SHAPE_TEXT:
        feed_scalar(m, *frame);
        break;
    case SHAPE_ARRAY:
    case SHAPE_OBJECT:
        feed_container(m, *frame);
        break;
    }
}

/* Fills the next level, and tells whether any reading is left. */
static bool take_step(struct matcher *m, int byte)
{
    const struct level level = m->levels[m->top];
    *next_level(m) = level;
    m->step++;
    m->byte = byte;
    if (level.readings == 0)
        enter(m, m->start, NO_CALLER, 0);
    for (size_t i = m->levels[m->top - 1].readings; i < level.readings; i++)
        feed(m, &m->readings[i]);
    return next_level(m)->readings > level.readings;
}

static bool push(struct matcher *m, uint8_t byte)
{
    if (!take_step(m, byte))
        return false;
    buffer_append(&m->text, &byte, 1);
    m->top += !m->text.failed;
    return !m->text.failed;
}

static bool is_within_repeat(struct matcher *m, const struct frame *reading, bool ended)
{
    if (reading->phase == ITEM && frame_forbids_repeats(reading))
        return true;
    for (int32_t at = reading->caller; at != NO_CALLER; at = m->callers[at].frame.caller, ended = false)
        if (repeats(m, &m->callers[at].frame, ended))
            return true;
    return false;
}

/* Whether some reading can end without a repeat, whatever follows or by ending its number here. */
static bool is_clear(struct matcher *m)
{
    struct level *level = &m->levels[m->top];
    if (!level->may_repeat)
        return true;
    bool clear = false;
    level->may_repeat = false;
    for (size_t i = m->levels[m->top - 1].readings; i < level->readings && !(clear && level->may_repeat); i++) {
        const struct frame *reading = &m->readings[i];
        const struct shape *shape = reading->shape;
        const bool within = is_within_repeat(m, reading, false);
        level->may_repeat |= within;
        clear |= !within || (shape->kind == SHAPE_NUMBER && number_may_end(&shape->number, &reading->number) &&
                             !is_within_repeat(m, reading, true));
    }
    return clear;
}

/* A search first tries the bytes that soonest make a difference. It leaves out the escapes that only spell a character
 * again. The byte before the first, and after the last, is 0. */
static int next_to_try(const struct matcher *m, size_t base, int byte)
{
    static const char favourites[] = "\"]}123456789";
    const char *favourite = byte ? strchr(favourites, byte) : NULL;
    if (!byte || (favourite && favourite[1]))
        return byte ? favourite[1] : favourites[0];
    const struct frame *reading = &m->readings[m->levels[m->top - 1].readings];
    const bool escaping = m->top > base && reading->shape->kind == SHAPE_TEXT && text_is_escaping(&reading->text);
    for (byte = favourite ? '\n' : byte + 1; byte <= UINT8_MAX; byte++)
        if (!strchr(favourites, byte) && !(escaping && strchr("u/", byte)))
            return byte;
    return 0;
}

/* Whether the text can go on to a key or an item that is new. The search is depth first and in a fixed order, so after
 * the first byte of a way that it has found, it finds the rest again: the reply cannot get stuck on the way. */
static bool can_get_clear(struct matcher *m)
{
    const size_t base = m->top;
    bool clear = is_clear(m);
    m->searching = true;
    for (int byte = 0, tries = 0; !clear && tries < MAX_SEARCH;) {
        byte = next_to_try(m, base, byte);
        if (byte && push(m, (uint8_t)byte)) {
            clear = is_clear(m);
            byte = 0;
            tries++;
        } else if (!byte && m->top > base) {
            byte = (uint8_t)m->text.data[m->text.length - 1];
            matcher_pop(m, 1);
        } else if (!byte) {
            break;
        }
    }
    m->searching = false;
    matcher_pop(m, m->top - base);
    return clear;
}

struct matcher *matcher_create(const struct rule *start, struct error *err)
{
    struct matcher *m = malloc(sizeof *m);
    if (!m) {
        (void)error_no_memory(err, "the constraint");
        return NULL;
    }
    m->start = start;
    m->step = m->work = 0;
    m->complete = m->searching = false;
    m->text = (struct buffer){0};
    matcher_reset(m);
    return m;
}

void matcher_destroy(struct matcher *matcher)
{
    if (matcher)
        buffer_free(&matcher->text);
    free(matcher);
}

void matcher_reset(struct matcher *matcher)
{
    matcher->top = 1;
    matcher->text.length = 0;
    matcher->levels[0] = matcher->levels[1] = (struct level){0};
}

bool matcher_push(struct matcher *matcher, uint8_t byte)
{
    if (matcher->top > MAX_TRIAL || !push(matcher, byte))
        return false;
    const bool clear = can_get_clear(matcher);
    matcher_pop(matcher, !clear);
    return clear;
}

void matcher_pop(struct matcher *matcher, size_t count)
{
    matcher->top -= count;
    matcher->text.length -= count;
}

bool matcher_is_complete(struct matcher *matcher)
{
    matcher->complete = false;
    take_step(matcher, END_OF_TEXT);
    return matcher->complete;
}

static void follow_move(const struct matcher *m, struct frame *frame)
{
    if (frame->caller != NO_CALLER)
        frame->caller = m->moved[frame->caller];
}

/* Slides the callers that are still needed to the front, and returns their number. A caller lies after its own. */
static size_t compact_callers(struct matcher *m, size_t readings, size_t callers)
{
    memset(m->moved, 0, callers * sizeof *m->moved);
    for (size_t i = 0; i < readings; i++)
        for (int32_t at = m->readings[i].caller; at != NO_CALLER && !m->moved[at]; at = m->callers[at].frame.caller)
            m->moved[at] = true;
    size_t kept = 0;
    for (size_t i = 0; i < callers; i++) {
        if (!m->moved[i])
            continue;
        m->moved[i] = (int32_t)kept;
        m->callers[kept] = m->callers[i];
        follow_move(m, &m->callers[kept++].frame);
    }
    for (size_t i = 0; i < readings; i++)
        follow_move(m, &m->readings[i]);
    return kept;
}

void matcher_commit(struct matcher *matcher)
{
    const struct level last = matcher->levels[matcher->top];
    const size_t first = matcher->levels[matcher->top - 1].readings, count = last.readings - first;
    memmove(matcher->readings, matcher->readings + first, count * sizeof *matcher->readings);
    matcher->levels[1] = (struct level){count, compact_callers(matcher, count, last.callers), last.may_repeat};
    matcher->top = 1;
}

uint64_t matcher_work(const struct matcher *matcher)
{
    return matcher->work;
}
