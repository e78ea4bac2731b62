/* Values as text, byte for byte as Python's str() and json.dumps() write them. */
#pragma once

#include "chat/jinja/value.h"

struct print_style {
    bool json; /* otherwise Python's repr() */
    bool ascii, sorts_keys, indents;
    struct text indent, item_separator, key_separator;
};

struct text jinja_print(struct run *run, struct value value, const struct print_style *style);

/* What {{ value }} shows. */
struct text jinja_to_text(struct run *run, struct value value);
