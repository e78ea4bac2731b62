/* What the settings of every layer are made of. The table that fills them in is in options/. */
#pragma once

/* The value of a whole-number option that is `auto` or was not given. */
#define OPTION_AUTO (-1)

#define OPTION_LIST_LIMIT 32

struct option_list {
    const char *items[OPTION_LIST_LIMIT];
    int count;
};
