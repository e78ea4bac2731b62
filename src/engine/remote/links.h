/* A driver's links to its stages elsewhere: over TCP, MPI or the loopback bridge. */
#pragma once

#include "engine/internals.h"

/* Refuses options of drivers and stages that do not go together. */
bool links_check_options(const struct options *options, struct error *err);

/* Listens for each of the rig's stages elsewhere. The options must last until links_await has returned. */
struct links *links_open(const struct engine *engine, const struct options *options, struct error *err);

/* Closes the stages that were not taken. Accepts NULL. */
void links_close(struct links *links);

/* The caller closes the stage. Its name lasts as long as the links. */
struct stage *links_take(struct links *links, int index);
const char *links_name(const struct links *links, int index);

/* Loads the rig's bridged site. The caller closes the stage. */
struct stage *links_bridge(struct links *links, struct engine *engine, struct error *err);

/* Returns once every stage has called and has loaded its layers. */
bool links_await(struct links *links, struct engine *engine, struct error *err);

/* Said by either side. */
void links_warn_of_plain_tcp(void);
