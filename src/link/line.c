#include "link/session.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"

static void release(struct line *line)
{
    line->transport->ops->close(line->transport);
    pthread_cond_destroy(&line->changed);
    pthread_mutex_destroy(&line->lock);
    free(line);
}

struct line *line_open(struct transport *transport, enum line_role role, const struct greeting *greeting,
                       const char *name, struct error *err)
{
    struct line *line = malloc(sizeof *line);
    if (!line) {
        transport->ops->close(transport);
        (void)error_no_memory(err, "the link");
        return NULL;
    }
    *line = (struct line){transport, role, *greeting, .terms = greeting->terms, .lost_at = INFINITY};
    snprintf(line->name, sizeof line->name, "%s", name);
    pthread_mutex_init(&line->lock, NULL);
    pthread_cond_init(&line->changed, NULL);
    if (thread_start(&line->keeper, "strata-link", line_keep, line, err))
        return line;
    release(line);
    return NULL;
}

void line_close(struct line *line, const char *reason)
{
    if (!line)
        return;
    pthread_mutex_lock(&line->lock);
    line->closing = true;
    session_leave(line, PACKET_FAREWELL, reason ? reason : "it was shut down");
    pthread_mutex_unlock(&line->lock);
    pthread_join(line->keeper, NULL);
    release(line);
}

void line_hang_up(struct line *line, const char *reason)
{
    pthread_mutex_lock(&line->lock);
    if (line->session.joined)
        session_leave(line, PACKET_HANG_UP, reason);
    pthread_mutex_unlock(&line->lock);
}

/* Moves `piece` and `offset` on by the bytes that it takes. */
static void gather(uint8_t *destination, size_t length, const struct bytes **piece, size_t *offset)
{
    while (length) {
        for (; *offset == (*piece)->length; ++*piece)
            *offset = 0;
        const size_t count = MIN(length, (*piece)->length - *offset);
        memcpy(destination, (const uint8_t *)(*piece)->data + *offset, count);
        destination += count;
        length -= count;
        *offset += count;
    }
}

void line_write(struct line *line, const struct bytes *pieces, int count)
{
    const size_t header = sizeof(struct packet_header);
    size_t left = 0, offset = 0;
    for (int i = 0; i < count; i++)
        left += pieces[i].length;
    while (left) {
        const size_t length = MIN(left, PACKET_BYTES - header);
        struct packet *packet = packet_create(header + length);
        if (!packet) {
            line_hang_up(line, "the link ran out of memory");
            return;
        }
        gather(packet->bytes + header, length, &pieces, &offset);
        left -= length;
        pthread_mutex_lock(&line->lock);
        if (line->session.joined)
            session_send(line, PACKET_DATA, packet);
        else
            free(packet);
        pthread_mutex_unlock(&line->lock);
    }
}

static bool report_absence(const struct line *line, struct error *err)
{
    return error_set(err, ERROR_AWAY, "%s is away: %s", line->name,
                     line->session.id && !line->session.ready ? "it is loading its layers"
                     : line->reason[0]                        ? line->reason
                                                              : "it has not called yet");
}

bool line_read(struct line *line, void *destination, size_t length, struct error *err)
{
    struct session *session = &line->session;
    pthread_mutex_lock(&line->lock);
    for (size_t done = 0; session->joined && done < length;) {
        const struct packet *packet = session->inbox.first;
        line->reader_waits = !packet;
        if (!packet) {
            pthread_cond_wait(&line->changed, &line->lock);
            continue;
        }
        const size_t start = sizeof(struct packet_header) + session->bytes_read;
        const size_t count = MIN(length - done, packet->length - start);
        memcpy((uint8_t *)destination + done, packet->bytes + start, count);
        done += count;
        session->bytes_read += count;
        if (start + count == packet->length) {
            free(packet_queue_pop(&session->inbox));
            session->bytes_read = 0;
        }
    }
    line->reader_waits = false;
    session->worked_at = clock_seconds();
    const bool read = session->joined || report_absence(line, err);
    pthread_mutex_unlock(&line->lock);
    return read;
}

bool line_join(struct line *line, bool *is_new, struct error *err)
{
    pthread_mutex_lock(&line->lock);
    while (!line->session.ready && clock_seconds() < line->lost_at + line_timeout(line))
        pthread_cond_wait(&line->changed, &line->lock);
    *is_new = line->session.ready && !line->session.joined;
    line->session.joined = line->session.ready;
    const bool joined = line->session.joined || report_absence(line, err);
    pthread_mutex_unlock(&line->lock);
    return joined;
}

bool line_check(struct line *line, struct error *err)
{
    pthread_mutex_lock(&line->lock);
    const bool ready = line->session.ready || report_absence(line, err);
    pthread_mutex_unlock(&line->lock);
    return ready;
}

void line_watch(struct line *line, const atomic_bool *stop)
{
    pthread_mutex_lock(&line->lock);
    line->stop = stop;
    pthread_mutex_unlock(&line->lock);
}

bool line_dial(struct line *line, struct terms *terms, struct error *err)
{
    pthread_mutex_lock(&line->lock);
    session_leave(line, PACKET_HANG_UP, "it is dialling again");
    line->dialling = true;
    line->offer = 0;
    while (line->dialling && !line_is_stopped(line))
        pthread_cond_wait(&line->changed, &line->lock);
    *terms = line->terms;
    if (line->refused)
        *err = line->refusal;
    const bool answered = !line->refused && (!line->dialling || report_absence(line, err));
    line->dialling = false;
    pthread_mutex_unlock(&line->lock);
    return answered;
}

void line_accept(struct line *line)
{
    pthread_mutex_lock(&line->lock);
    if (line->session.id) {
        line->session.ready = line->session.joined = true;
        line->session.worked_at = clock_seconds();
        session_say(line, PACKET_READY, NULL, 0);
    }
    pthread_mutex_unlock(&line->lock);
}

bool line_was_dismissed(struct line *line)
{
    pthread_mutex_lock(&line->lock);
    const bool dismissed = line->dismissed;
    pthread_mutex_unlock(&line->lock);
    return dismissed;
}
