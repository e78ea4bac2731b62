/* The environment variables of Hugging Face's own tools, with the same meanings. An empty one counts as absent. */
#pragma once

#include "base/disk.h"

/* Without a slash at its end. */
struct path hub_endpoint(void);

/* Empty if the user has no home folder and names no other place. */
struct path hub_cache_folder(void);

/* Empty if there is none. */
struct path hub_token(void);

bool hub_is_offline(void);

/* How long a transfer may stand still before it is begun again. */
long hub_stall_seconds(void);

/* NULL for the system's. */
const char *hub_certificate_file(void);
const char *hub_certificate_folder(void);
