/* Compiles a JSON schema into rules. Every text that they allow is valid under the schema. */
#pragma once

#include "chat/constraint/grammar.h"

enum schema_use {
    SCHEMA_ANSWER,         /* JSON, with members in the schema's order */
    SCHEMA_JSON_ARGUMENTS, /* a JSON object, with members in any order */
    SCHEMA_XML_ARGUMENTS,  /* the same, as a run of <parameter=KEY> tags */
};

/* What cannot be enforced is a failure of the region; or, if `lenient_name` is given, a warning under that name. */
const struct rule *schema_compile(struct grammar *grammar, const json_t *schema, enum schema_use use,
                                  const char *lenient_name);
