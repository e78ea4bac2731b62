/* What the readers of the two forms share. */
#pragma once

#include "chat/calls/call.h"

enum match { MATCH_NO, MATCH_MAYBE /* the source ends too soon to tell */, MATCH_YES };

enum match call_match(const struct call *call, size_t offset, const char *text);
size_t call_skip_space(const struct call *call, size_t offset);

/* Makes the call CALL_NAMED, or CALL_INVALID if no tool could have this name. */
void call_set_name(struct call *call, const char *name, size_t length);
void call_complete(struct call *call);

/* Moves the cursor to the end of an XML value, or else as far as the value is certain. */
enum match call_find_value_end(struct call *call);

/* Each takes one step, and returns false if it has to wait for more source. */
bool call_step_xml(struct call *call);
bool call_step_json(struct call *call);
