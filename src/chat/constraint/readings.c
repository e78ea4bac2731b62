#include "chat/constraint/readings.h"

#include <string.h>

#include "base/numbers.h"

/* Between JSON's tokens may come one space, or a newline with this much indentation. */
#define MAX_INDENT 40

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

bool readings_repeat(struct matcher *m, const struct frame *frame, bool ended)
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
    if (m->levels[m->top].may_repeat && next_level(m)->readings > before.readings &&
        readings_repeat(m, &caller->frame, true))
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

/* The order of members makes no new value, so a search takes the required ones in the schema's order. */
static bool is_detour(const struct matcher *m, const struct frame *frame, const struct literal *member)
{
    const struct object_rule *object = &frame->shape->object;
    return m->searching && object->any_order && member->required &&
           m->text.length >= m->search_start + member->length - 1 &&
           object->required & ~frame->written & (((uint64_t)1 << member->place) - 1);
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
        if (is_detour(m, &frame, member))
            return;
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

bool readings_step(struct matcher *m, int byte)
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
