/* Recognises the tags of a call, also as models misspell the closing ones. */
#pragma once

#include "base/buffer.h"

enum tag_kind {
    TAG_NONE,
    TAG_UNSURE, /* the text ends too soon to tell */
    TAG_END,    /* of the reply */
    TAG_OPENS_CALL,
    TAG_OPENS_FUNCTION,
    TAG_OPENS_VALUE, /* also an element of XML that is named "parameter", which then has no label */
    TAG_CLOSES_VALUE,
    TAG_CLOSES_CALL, /* or its function */
    TAG_CLOSES_OTHER,
};

struct tag {
    enum tag_kind kind;
    size_t start, end;
    const char *label; /* a function's name, a parameter's key, or the name in a closing tag; or NULL */
    size_t label_length;
};

/* `ended` says that no more text will come. The label points into the text. */
struct tag tag_read(const struct buffer *text, size_t offset, bool ended);

bool tag_closes(const struct tag *tag);
