#include "chat/constraint/frame.h"

#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "chat/json_text.h"

/* Scanning this many bytes is one unit of the matcher's work. */
#define BYTES_PER_WORK 8

bool frames_are_level(const struct frame *a, const struct frame *b)
{
    return a->shape == b->shape && a->caller == b->caller && a->opening == b->opening && a->position == b->position &&
           a->written == b->written && a->count == b->count && a->unlisted == b->unlisted && a->found == b->found;
}

static bool fits_inside(const struct frame *frame, const struct rule *rule)
{
    return frame->depth + 1 + rule->depth <= MAX_DEPTH;
}

/* The places that the members so far need, and that are not written yet. */
static uint64_t owed(const struct frame *frame)
{
    const uint64_t *needs = frame->shape->object.needs;
    uint64_t places = 0;
    for (uint64_t rest = needs ? frame->written : 0; rest; rest &= rest - 1)
        places |= needs[__builtin_ctzll(rest)];
    return places & ~frame->written;
}

static bool has_required(const struct frame *frame)
{
    const struct object_rule *object = &frame->shape->object;
    return !owed(frame) && (object->any_order ? !(object->required & ~frame->written)
                                              : object->next_required[frame->position] == object->members.count);
}

/* How many wanted items or members are still to come. */
static uint32_t lacking(const struct frame *frame)
{
    const struct shape *shape = frame->shape;
    const uint32_t needed = shape->kind == SHAPE_ARRAY ? shape->array.fewest_wanted : shape->object.wants_other;
    return needed - MIN(needed, frame->found);
}

bool frame_may_close(const struct frame *frame)
{
    if (frame->shape->kind == SHAPE_ARRAY)
        return frame->count >= frame->shape->array.fewest && !lacking(frame);
    return frame->count >= frame->shape->object.fewest && !lacking(frame) && has_required(frame);
}

const struct rule *frame_plain_item(const struct frame *frame)
{
    const struct array_rule *array = &frame->shape->array;
    const struct rule *item = array->items[MIN(frame->count, array->positions)];
    return array->most - frame->count > lacking(frame) && fits_inside(frame, item) ? item : NULL;
}

const struct rule *frame_wanted_item(const struct frame *frame)
{
    const struct array_rule *array = &frame->shape->array;
    if (!array->wanted || frame->count < array->positions || frame->count == array->most)
        return NULL;
    /* Without a maximum the plain rule allows these items too, so counting can stop at the minimum. */
    const bool counts = array->most_wanted == UNLIMITED ? lacking(frame) : frame->found < array->most_wanted;
    return counts && fits_inside(frame, array->wanted) ? array->wanted : NULL;
}

/* Whether the object can still end with a right number of members, if this one comes next. */
static bool keeps_count(const struct frame *frame, const struct literal *member, uint64_t *work)
{
    const struct object_rule *object = &frame->shape->object;
    if (frame->count + 1 >= object->fewest && object->most == UNLIMITED)
        return true;
    uint64_t least = frame->count + 1 + lacking(frame), most = frame->count + 1 - frame->unlisted + object->wants_other;
    for (uint32_t i = 0; i < object->members.count; i++, ++*work) {
        const struct literal *later = &object->members.items[i];
        if (object->any_order ? later != member && !(frame->written >> later->place & 1)
                              : later->place > member->place) {
            least += later->required;
            most += fits_inside(frame, later->then);
        }
    }
    for (const struct other_members *others = object->others; others; others = others->next)
        most += !others->wanted && fits_inside(frame, others->value) ? others->supply : 0;
    return least <= object->most && MAX(most, frame->count + 1) >= object->fewest;
}

/* Whether all that is needed can still be written, if this member comes next. */
static bool keeps_needs(const struct frame *frame, const struct literal *member, uint64_t *work)
{
    const struct object_rule *object = &frame->shape->object;
    if (!object->needs)
        return true;
    const uint64_t needed = owed(frame) | (object->needs[member->place] & ~frame->written);
    if (!object->any_order && needed & (((uint64_t)1 << member->place) - 1))
        return false;
    for (uint32_t i = 0; needed && i < object->members.count; i++, ++*work)
        if (needed >> object->members.items[i].place & 1 && !fits_inside(frame, object->members.items[i].then))
            return false;
    return true;
}

bool frame_offers_member(const struct frame *frame, uint32_t first, uint32_t end, uint64_t *work)
{
    const struct object_rule *object = &frame->shape->object;
    for (uint32_t i = first; i < end; i++, ++*work) {
        const struct literal *member = &object->members.items[i];
        const bool open = object->any_order ? !(frame->written >> member->place & 1)
                                            : member->place >= frame->position &&
                                                  member->place <= object->next_required[frame->position];
        if (open && fits_inside(frame, member->then) && keeps_count(frame, member, work) &&
            keeps_needs(frame, member, work))
            return true;
    }
    return false;
}

bool frame_offers_other(const struct frame *frame, const struct other_members *others)
{
    const uint32_t room = frame->shape->object.most - frame->count;
    return (others->wanted ? lacking(frame) && others->supply : room > lacking(frame)) && has_required(frame) &&
           fits_inside(frame, others->key) && fits_inside(frame, others->value);
}

bool frame_offers_any(const struct frame *frame, uint64_t *work)
{
    const struct object_rule *object = &frame->shape->object;
    for (const struct other_members *others = object->others; others; others = others->next)
        if (frame_offers_other(frame, others))
            return true;
    return frame_offers_member(frame, 0, object->members.count, work);
}

bool frame_forbids_repeats(const struct frame *frame)
{
    const struct shape *shape = frame->shape;
    if (shape->kind == SHAPE_ARRAY)
        return shape->array.unique && (frame->phase == ITEM || frame->phase == SEPARATOR);
    return shape->kind == SHAPE_OBJECT && shape->object.others &&
           (frame->phase == COLON || (frame->phase == ITEM && !shape->object.bare));
}

/* A tag has one spelling, so it is compared as bytes. */
static bool repeats_tag(const struct frame *frame, const char *text, size_t length)
{
    const struct literals *members = &frame->shape->object.members;
    const char *tag = text + frame->start;
    length -= frame->start;
    for (uint32_t i = 0; i < members->count; i++)
        if (members->items[i].length >= length && memcmp(members->items[i].text, tag, length) == 0)
            return true;
    return text_find_bytes(text + frame->opening, frame->start - frame->opening, tag, length);
}

bool frame_repeats(const struct frame *frame, const struct buffer *text, bool ended, uint64_t *work)
{
    const struct object_rule *object = frame->shape->kind == SHAPE_OBJECT ? &frame->shape->object : NULL;
    *work += (text->length - frame->opening) / BYTES_PER_WORK + frame->count + (object ? object->members.count : 0);
    if (object && object->bare)
        return repeats_tag(frame, text->data, text->length);
    const struct json_prefix part = {text->data + frame->start, text->data + text->length, ended};
    for (uint32_t i = 0; object && i < object->members.count; i++)
        if (json_text_may_equal(object->members.items[i].text, part))
            return true;
    const char *earlier = json_text_first(text->data + frame->opening);
    for (; earlier < part.at; earlier = json_text_next(object ? json_text_next(earlier) : earlier))
        if (json_text_may_equal(earlier, part))
            return true;
    return false;
}
