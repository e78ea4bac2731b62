/* A line between a driver and a stage: sessions over a transport, each a stream of bytes in both directions that has no
 * gaps. A thread of its own greets, sends pulses, and ends a session whose other side is silent or makes no progress.
 * One thread at a time may write, and one may read. */
#pragma once

#include <stdatomic.h>

#include "link/protocol.h"
#include "link/transport.h"

enum line_role { LINE_DRIVER, LINE_STAGE };

struct line;

/* Takes over the transport, whatever the result. `name` is what messages call the other side. */
struct line *line_open(struct transport *transport, enum line_role role, const struct greeting *greeting,
                       const char *name, struct error *err);

/* Says farewell, with the reason if it is not NULL. Accepts NULL. */
void line_close(struct line *line, const char *reason);

/* Reading and writing belong to the session that was last joined or accepted. Once that has ended, writes are dropped
 * and reads fail with ERROR_AWAY, even if there is a new one. */
struct bytes {
    const void *data;
    size_t length;
};
void line_write(struct line *line, const struct bytes *pieces, int count);
bool line_read(struct line *line, void *destination, size_t length, struct error *err);
void line_hang_up(struct line *line, const char *reason);

/* For the driver. Joins the session of a stage that is ready, and sets `is_new` unless it had joined that one already.
 * It waits until the timeout has passed since the stage was lost; for the first session, as long as it takes. */
bool line_join(struct line *line, bool *is_new, struct error *err);

/* Fails unless a stage is ready. Any thread may call it. */
bool line_check(struct line *line, struct error *err);

/* For the stage. Once `stop` is set, the line ends its session and dials no more. */
void line_watch(struct line *line, const atomic_bool *stop);

/* Dials until a driver answers, and gives its terms. Fails if the two disagree, or with ERROR_AWAY if it is stopped. */
bool line_dial(struct line *line, struct terms *terms, struct error *err);

/* Tells the driver that the stage is ready. From here on it must be reading, or note activity. */
void line_accept(struct line *line);

/* Whether the last session ended because the other side shut down. */
bool line_was_dismissed(struct line *line);
