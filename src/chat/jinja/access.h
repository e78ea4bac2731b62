/* Reading a part of a value. A part that is missing is undefined; a part of something undefined is an error. */
#pragma once

#include "chat/jinja/value.h"

/* The two differ where a key has a method's name: `schema.items` is the method, `schema['items']` the entry. */
struct value jinja_attribute(struct run *run, struct value owner, struct value name);
struct value jinja_item(struct run *run, struct value owner, struct value key);

/* owner[start:stop:step], where a bound may be none. */
struct value jinja_slice(struct run *run, struct value owner, struct value start, struct value stop, struct value step);
