/* Which tensors a GGUF file has, and where each comes from in a checkpoint. */
#pragma once

#include "hub/convert/config.h"

enum tensor_role {
    ROLE_MATRIX,    /* takes the type that was asked for */
    ROLE_HEAD,      /* a matrix that keeps at least 8 bits */
    ROLE_SENSITIVE, /* a small matrix that decides gates or choices, and is never quantised */
    ROLE_EXACT,     /* F32 */
    ROLE_NORM,      /* F32, plus 1 where the checkpoint's norms are centred on 0 */
    ROLE_DECAY,     /* F32, as -exp(x) */
};

enum tensor_layout {
    LAYOUT_AS_STORED,
    LAYOUT_ROPE_HEADS,          /* each head's two halves are interleaved, if the model pairs neighbours */
    LAYOUT_VALUE_HEADS,         /* the delta net's value heads end the rows, and are dealt out over the key heads */
    LAYOUT_VALUE_HEADS_COLUMNS, /* the same for the columns */
    LAYOUT_EXPERTS,             /* one matrix for each expert */
    LAYOUT_SIDE_BY_SIDE,        /* each row is a row of the first source, then one of the second */
    LAYOUT_NUMBERED_PIECES,     /* any number of rows, from sources numbered from 0 */
};

/* A source's rows may be shared with another tensor. */
enum tensor_part { PART_ALL, PART_GATE, PART_UP, PART_INDEX_QUERIES, PART_INDEX_KEYS };

/* In a name, # stands for the number of an expert or a piece. */
struct tensor_source {
    const char *name;
    enum tensor_part part;
};

#define RULE_SOURCES 4

struct tensor_rule {
    const char *name;
    unsigned features; /* that call for it */
    enum dimension columns, rows;
    enum tensor_role role;
    struct tensor_source sources[RULE_SOURCES]; /* the first that the checkpoint has is taken */
    enum tensor_layout layout;
    bool optional;
    bool global; /* its name has no layer, though its source is in one */
};

/* Each list ends with a row that has no name. Names are relative to the layer, or to the draft module. */
extern const struct tensor_rule convert_global_rules[], convert_layer_rules[], convert_draft_rules[];
