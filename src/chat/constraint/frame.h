/* How far one shape has been read, and what an array or an object may go on with from there. Nothing is offered after
 * which it could not be closed. */
#pragma once

#include "base/buffer.h"
#include "chat/constraint/grammar.h"

#define NO_CALLER (-1)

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
            uint32_t position;        /* the first place that is still open */
            uint64_t written;         /* a bit for each place, if there are few enough */
            const struct rule *value; /* of the member whose key was read */
            uint32_t count;           /* of the items or members so far */
            uint32_t unlisted, found; /* how many of them are other members, and how many are wanted ones */
            uint32_t opening, start;  /* where it and its last part begin in the text */
        };
        struct number_cursor number;
        struct text_cursor text;
    };
};

/* Whether two readings have come equally far in the same array or object. */
bool frames_are_level(const struct frame *a, const struct frame *b);

bool frame_may_close(const struct frame *frame);

/* The rules for an array's next item. Each is NULL if no such item may come. */
const struct rule *frame_plain_item(const struct frame *frame);
const struct rule *frame_wanted_item(const struct frame *frame);

/* Whether one of an object's listed members from `first` to `end` may come next. */
bool frame_offers_member(const struct frame *frame, uint32_t first, uint32_t end, uint64_t *work);
bool frame_offers_other(const struct frame *frame, const struct other_members *others);
bool frame_offers_any(const struct frame *frame, uint64_t *work);

/* Whether the frame waits for an item of a unique array, or for a key that may be one that the schema does not list. */
bool frame_forbids_repeats(const struct frame *frame);

/* Whether that part, which runs to the end of the text, is an old one; or still may be, unless it has `ended`. */
bool frame_repeats(const struct frame *frame, const struct buffer *text, bool ended, uint64_t *work);
