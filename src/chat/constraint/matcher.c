/* Each reading of the text so far is a frame, for the innermost shape, with a chain of callers. Callers never change,
 * so readings share them and a trial is undone by forgetting. Every reading can be completed on its own, so dropping
 * one for lack of room only narrows the choice. */
#include "chat/constraint/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_CALLERS 32768
#define NO_CALLER (-1)
#define END_OF_TEXT 256

/* Between JSON's tokens may come one space, or a newline with this much indentation. */
#define MAX_INDENT 40

/* The literals that begin with the `offset` bytes read. */
struct literal_cursor {
    uint32_t first, end, offset;
};

/* Of an array or an object, by what it expects. */
enum phase { OPENING, FIRST_ITEM, ITEM, REST_OF_KEY, COLON, VALUE, SEPARATOR, CLOSED };

struct frame {
    const struct shape *shape;
    int32_t caller;
    uint8_t depth; /* of the arrays and objects around it */
    uint8_t phase, space;
    union {
        struct {
            struct literal_cursor literal;
            uint32_t position;        /* items written, or the first place that is still open */
            uint64_t written;         /* a bit for each place */
            const struct rule *value; /* of the member whose key was read */
        };
        struct number_cursor number;
        struct text_cursor text;
    };
};

struct caller {
    struct frame frame;
    uint64_t resumed; /* the step in which it last went on */
};

struct level {
    size_t readings, callers; /* how many there are, up to and with this level */
};

struct matcher {
    const struct rule *start;
    uint64_t step, work;
    int byte;
    bool complete;

    /* Level 1 is the committed text, and each byte on trial adds one. */
    size_t top;
    struct level levels[MAX_TRIAL + 3];
    struct frame readings[(MAX_TRIAL + 2) * MAX_ALTERNATIVES];
    struct caller callers[MAX_CALLERS];
    int32_t moved[MAX_CALLERS];
};

static struct level *next_level(struct matcher *m)
{
    return &m->levels[m->top + 1];
}

static bool is_full(struct matcher *m)
{
    return next_level(m)->readings - m->levels[m->top].readings == MAX_ALTERNATIVES;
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
    m->callers[level->callers++] = (struct caller){frame, 0};
    enter(m, rule, (int32_t)before.callers, frame.depth + (frame.shape->kind != SHAPE_PAIR));
    if (level->readings == before.readings)
        level->callers = before.callers;
}

/* Gives the byte to the caller. Readings that end together merge here, or overlapping choices would multiply. */
static void leave(struct matcher *m, const struct frame *frame)
{
    if (frame->caller == NO_CALLER) {
        m->complete |= m->byte == END_OF_TEXT;
        return;
    }
    struct caller *caller = &m->callers[frame->caller];
    if (caller->resumed != m->step) {
        caller->resumed = m->step;
        feed(m, &caller->frame);
    }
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

static void feed_space(struct matcher *m, struct frame frame)
{
    const bool indents = frame.space && frame.space <= MAX_INDENT && (m->byte == ' ' || m->byte == '\t');
    if (indents || (!frame.space && m->byte == '\n'))
        frame.space++;
    else if (!frame.space && m->byte == ' ')
        frame.space = MAX_INDENT + 1;
    else
        return;
    keep(m, &frame);
}

static bool fits_inside(const struct frame *frame, const struct rule *rule)
{
    return frame->depth + 1 + rule->depth <= MAX_DEPTH;
}

static void feed_array(struct matcher *m, struct frame frame)
{
    const struct array_rule *array = &frame.shape->array;
    const struct rule *item = array->items[MIN(frame.position, array->positions)];
    const bool has_room = frame.position < array->most && fits_inside(&frame, item);
    feed_space(m, frame);
    if (frame.phase != ITEM && frame.position >= array->fewest)
        punctuate(m, frame, ']', CLOSED);
    if (has_room && frame.phase == SEPARATOR) {
        punctuate(m, frame, ',', ITEM);
    } else if (has_room) {
        frame.position++;
        call(m, frame, SEPARATOR, item);
    }
}

static bool has_required(const struct frame *frame)
{
    const struct object_rule *object = &frame->shape->object;
    return object->any_order ? !(object->required & ~frame->written)
                             : object->next_required[frame->position] == object->members.count;
}

static bool offers_member(struct matcher *m, const struct frame *frame, uint32_t first, uint32_t end)
{
    const struct object_rule *object = &frame->shape->object;
    for (uint32_t i = first; i < end; i++, m->work++) {
        const uint32_t place = object->members.items[i].place;
        const bool open = object->any_order
                              ? !(frame->written >> place & 1)
                              : place >= frame->position && place <= object->next_required[frame->position];
        if (open && fits_inside(frame, object->members.items[i].then))
            return true;
    }
    return false;
}

static bool offers_other(const struct frame *frame)
{
    const struct object_rule *object = &frame->shape->object;
    return object->other_key && has_required(frame) && fits_inside(frame, object->other_key) &&
           fits_inside(frame, object->other_value);
}

static void feed_key(struct matcher *m, struct frame frame)
{
    const struct object_rule *object = &frame.shape->object;
    if (!narrow(&object->members, &frame.literal, m->byte) ||
        !offers_member(m, &frame, frame.literal.first, frame.literal.end))
        return;
    const struct literal *member = &object->members.items[frame.literal.first];
    frame.phase = REST_OF_KEY;
    frame.space = 0;
    if (member->length == frame.literal.offset) {
        frame.phase = COLON;
        frame.value = member->then;
        frame.literal.offset = 0;
        frame.position = member->place + 1;
        frame.written |= object->any_order ? (uint64_t)1 << member->place : 0;
    }
    keep(m, &frame);
}

static void begin_member(struct matcher *m, struct frame frame)
{
    feed_key(m, frame);
    if (offers_other(&frame)) {
        frame.value = frame.shape->object.other_value;
        call(m, frame, COLON, frame.shape->object.other_key);
    }
}

static void feed_object(struct matcher *m, const struct frame *frame)
{
    if (frame->phase == REST_OF_KEY) {
        feed_key(m, *frame);
        return;
    }
    feed_space(m, *frame);
    if ((frame->phase == FIRST_ITEM || frame->phase == SEPARATOR) && has_required(frame))
        punctuate(m, *frame, '}', CLOSED);
    if (frame->phase == FIRST_ITEM || frame->phase == ITEM)
        begin_member(m, *frame);
    else if (frame->phase == COLON)
        punctuate(m, *frame, ':', VALUE);
    else if (frame->phase == VALUE)
        call(m, *frame, SEPARATOR, frame->value);
    else if (m->byte == ',' && (offers_other(frame) || offers_member(m, frame, 0, frame->shape->object.members.count)))
        punctuate(m, *frame, ',', ITEM);
}

static void feed_bare_object(struct matcher *m, const struct frame *frame)
{
    if (frame->phase == REST_OF_KEY) {
        feed_key(m, *frame);
    } else if (frame->phase == COLON) {
        call(m, *frame, ITEM, frame->value);
    } else {
        begin_member(m, *frame);
        if (has_required(frame))
            leave(m, frame);
    }
}

static void feed_container(struct matcher *m, const struct frame *frame)
{
    const bool is_array = frame->shape->kind == SHAPE_ARRAY;
    if (!is_array && frame->shape->object.bare)
        feed_bare_object(m, frame);
    else if (frame->phase == OPENING)
        punctuate(m, *frame, is_array ? '[' : '{', FIRST_ITEM);
    else if (frame->phase == CLOSED)
        leave(m, frame);
    else if (is_array)
        feed_array(m, *frame);
    else
        feed_object(m, frame);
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
        feed_container(m, frame);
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

struct matcher *matcher_create(const struct rule *start, struct error *err)
{
    struct matcher *m = malloc(sizeof *m);
    if (!m) {
        (void)error_no_memory(err, "the constraint");
        return NULL;
    }
    m->start = start;
    m->step = m->work = 0;
    m->complete = false;
    matcher_reset(m);
    return m;
}

void matcher_destroy(struct matcher *matcher)
{
    free(matcher);
}

void matcher_reset(struct matcher *matcher)
{
    matcher->top = 1;
    matcher->levels[0] = matcher->levels[1] = (struct level){0};
}

bool matcher_push(struct matcher *matcher, uint8_t byte)
{
    const bool taken = matcher->top <= MAX_TRIAL && take_step(matcher, byte);
    matcher->top += taken;
    return taken;
}

void matcher_pop(struct matcher *matcher, size_t count)
{
    matcher->top -= count;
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
    matcher->levels[1] = (struct level){count, compact_callers(matcher, count, last.callers)};
    matcher->top = 1;
}

uint64_t matcher_work(const struct matcher *matcher)
{
    return matcher->work;
}
