/* A deterministic automaton over characters, which accepts the strings that meet a list of conditions. */
#pragma once

#include "chat/constraint/pattern.h"

#define FIRST_SURROGATE 0xD800
#define AFTER_SURROGATES 0xE000

/* Where NUL and surrogates lead, since no string may hold them. */
#define NO_STATE UINT16_MAX

struct automaton {
    int states, classes;    /* state 0 is the start */
    const uint32_t *starts; /* [classes + 1]: a class is a run of characters that every state treats alike */
    const uint16_t *next;   /* [states][classes] */
    const bool *accepts;    /* [states] */
};

/* NULL if it would be too large, or if the region has failed. */
const struct automaton *automaton_build(struct region *region, const struct condition *conditions);

int automaton_class(const struct automaton *automaton, uint32_t character);
