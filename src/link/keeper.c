/* A line's thread: takes in every packet, opens sessions, and ends those that have gone wrong. */
#include "link/session.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "link/greeting.h"

#define PULSE_SECONDS 0.1

/* A stage that has been silent this long gives way to another that calls: most likely itself, restarted. */
#define GIVE_WAY_SECONDS 1.0

/* An unanswered stage makes a new connection this often, since TCP retries an old one ever more slowly. */
#define REDIAL_SECONDS 2.0

static void send_to(struct line *line, uint64_t peer, struct packet_header header, struct packet *packet)
{
    memcpy(header.magic, LINK_MAGIC, sizeof header.magic);
    header.version = LINK_VERSION;
    memcpy(packet->bytes, &header, sizeof header);
    packet->peer = peer;
    line->transport->ops->send(line->transport, packet);
}

/* Without memory for it the packet is lost, as it might be on the way. */
static void say_to(struct line *line, uint64_t peer, struct packet_header header, const void *body, size_t length)
{
    struct packet *packet = packet_create(sizeof header + length);
    if (!packet)
        return;
    if (length)
        memcpy(packet->bytes + sizeof header, body, length);
    send_to(line, peer, header, packet);
}

static struct packet_header next_header(struct session *session, enum packet_kind kind)
{
    return (struct packet_header){.kind = kind, .serial = session->sent++, .session = session->id};
}

void session_send(struct line *line, enum packet_kind kind, struct packet *packet)
{
    send_to(line, line->session.peer, next_header(&line->session, kind), packet);
}

void session_say(struct line *line, enum packet_kind kind, const void *body, size_t length)
{
    say_to(line, line->session.peer, next_header(&line->session, kind), body, length);
}

static void end_session(struct line *line, const char *reason)
{
    if (line->role == LINE_DRIVER && !line->closing)
        log_warning("%s is away: %s", line->name, reason);
    snprintf(line->reason, sizeof line->reason, "%s", reason);
    if (line->session.joined)
        line->lost_at = line->session.heard_at;
    packet_queue_clear(&line->session.inbox);
    line->session = (struct session){0};
    pthread_cond_broadcast(&line->changed);
}

static void begin_session(struct line *line, uint64_t id, uint64_t peer)
{
    line->session = (struct session){id, peer, .heard_at = clock_seconds()};
    line->dismissed = line->dialling = false;
    pthread_cond_broadcast(&line->changed);
}

void session_leave(struct line *line, enum packet_kind kind, const char *reason)
{
    if (!line->session.id)
        return;
    session_say(line, kind, reason, strlen(reason));
    end_session(line, reason);
}

/* The driver keeps waiting for a better stage, and a stage gives up. */
static void refuse(struct line *line, const struct error *why)
{
    const bool is_news = strcmp(line->refusal.message, why->message) != 0;
    line->refusal = *why;
    if (line->role == LINE_STAGE) {
        line->refused = true;
        line->dialling = false;
        error_prefix(&line->refusal, line->name);
        pthread_cond_broadcast(&line->changed);
        return;
    }
    if (is_news)
        log_warning("refused a caller for %s: %s", line->name, why->message);
    if (!line->session.id)
        snprintf(line->reason, sizeof line->reason, "a caller was refused: %.700s", why->message);
}

static void meet_other_version(struct line *line, uint64_t peer, uint32_t version)
{
    const bool drives = line->role == LINE_DRIVER;
    struct error why;
    error_record(&why, ERROR_IO,
                 "the protocol's version is %u on the driver and %u on the stage; run the same Strata on both",
                 drives ? LINK_VERSION : version, drives ? version : LINK_VERSION);
    if (drives)
        say_to(line, peer, (struct packet_header){.kind = PACKET_WELCOME}, NULL, 0);
    if (drives || line->dialling)
        refuse(line, &why);
}

static void meet_stage(struct line *line, uint64_t peer, uint64_t id, const struct greeting *stage)
{
    struct error why;
    const bool agree = greetings_agree(&line->greeting, stage, &why);
    const struct session *old = &line->session;
    if (agree && old->id && (old->id == id || clock_seconds() - old->heard_at < GIVE_WAY_SECONDS))
        return;
    say_to(line, peer, (struct packet_header){.kind = PACKET_WELCOME, .session = id}, &line->greeting,
           sizeof line->greeting);
    if (!agree) {
        refuse(line, &why);
        return;
    }
    session_leave(line, PACKET_HANG_UP, "it has called anew");
    line->refusal = (struct error){0};
    begin_session(line, id, peer);
}

static void meet_driver(struct line *line, uint64_t peer, const struct greeting *driver)
{
    struct error why;
    if (!greetings_agree(driver, &line->greeting, &why)) {
        refuse(line, &why);
        return;
    }
    line->terms = driver->terms;
    begin_session(line, line->offer, peer);
}

static void take_parting(struct line *line, enum packet_kind kind, const uint8_t *body, size_t length)
{
    char reason[sizeof line->reason] = "";
    memcpy(reason, body, MIN(length, sizeof reason));
    make_printable(reason, sizeof reason);
    if (kind == PACKET_STALLED)
        line->session.heard_at -= line_timeout(line); /* It has had its time. */
    line->dismissed = kind == PACKET_FAREWELL;
    end_session(line, reason);
}

/* Returns whether it keeps the packet. */
static bool take_in_session(struct line *line, struct packet *packet, const struct packet_header *header)
{
    struct session *session = &line->session;
    const size_t length = packet->length - sizeof *header;
    session->heard_at = clock_seconds();
    if (header->kind >= PACKET_HANG_UP) {
        take_parting(line, header->kind, packet->bytes + sizeof *header, length);
    } else if (header->serial != session->received++ || packet->peer != session->peer) {
        session_leave(line, PACKET_HANG_UP, "the connection broke");
    } else if (header->kind == PACKET_READY && line->role == LINE_DRIVER) {
        log_info("%s is ready", line->name);
        session->ready = true;
        pthread_cond_broadcast(&line->changed);
    } else if (header->kind == PACKET_DATA && session->joined) {
        packet_queue_push(&session->inbox, packet);
        pthread_cond_broadcast(&line->changed);
        return true;
    }
    return false;
}

/* Returns whether it keeps the packet. */
static bool take(struct line *line, struct packet *packet)
{
    struct packet_header header = {0};
    memcpy(&header, packet->bytes, MIN(packet->length, sizeof header));
    if (memcmp(header.magic, LINK_MAGIC, sizeof header.magic) != 0)
        return false;
    if (header.version != LINK_VERSION && packet->length >= offsetof(struct packet_header, kind))
        meet_other_version(line, packet->peer, header.version);
    if (header.version != LINK_VERSION || packet->length < sizeof header || !header.session)
        return false;

    struct greeting other;
    const bool greets = greeting_read(&other, packet->bytes + sizeof header, packet->length - sizeof header);
    if (header.kind == PACKET_HELLO) {
        if (greets && line->role == LINE_DRIVER)
            meet_stage(line, packet->peer, header.session, &other);
    } else if (header.kind == PACKET_WELCOME && line->dialling) {
        if (greets && header.session == line->offer)
            meet_driver(line, packet->peer, &other);
    } else if (header.session == line->session.id) {
        return take_in_session(line, packet, &header);
    } else if (header.kind == PACKET_PULSE) {
        static const char reason[] = "the session is over";
        say_to(line, packet->peer, (struct packet_header){.kind = PACKET_HANG_UP, .session = header.session}, reason,
               strlen(reason));
    }
    return false;
}

static uint64_t draw_session_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        id = (uint64_t)(clock_seconds() * 1e9);
    return id | 1;
}

static void dial(struct line *line, double now)
{
    if (!line->offer || now - line->offered_at > REDIAL_SECONDS) {
        if (line->offered_at > 0 && line->transport->ops->redial)
            line->transport->ops->redial(line->transport);
        line->offer = draw_session_id();
        line->offered_at = now;
    }
    say_to(line, 0, (struct packet_header){.kind = PACKET_HELLO, .session = line->offer}, &line->greeting,
           sizeof line->greeting);
}

/* Silence counts after half the timeout, which leaves the other half for the stage to come back. */
static void watch_session(struct line *line, double now)
{
    struct session *session = &line->session;
    const bool is_idle = !session->ready || (line->reader_waits && !session->inbox.first);
    if (line->role == LINE_DRIVER || activity_take() || is_idle)
        session->worked_at = now;
    char reason[128];
    if (line_is_stopped(line)) {
        session_leave(line, PACKET_FAREWELL, "it was shut down");
    } else if (now - session->heard_at > line_timeout(line) / 2) {
        snprintf(reason, sizeof reason, "the link was silent for %g s", line_timeout(line) / 2);
        session_leave(line, PACKET_HANG_UP, reason);
    } else if (now - session->worked_at > line_timeout(line)) {
        snprintf(reason, sizeof reason, "the stage made no progress for %g s (see --stage-timeout)",
                 line_timeout(line));
        session_leave(line, PACKET_STALLED, reason);
    } else {
        session_say(line, PACKET_PULSE, NULL, 0);
    }
}

void *line_keep(void *argument)
{
    struct line *line = argument;
    pthread_mutex_lock(&line->lock);
    for (double ticked = clock_seconds(); !line->closing;) {
        pthread_mutex_unlock(&line->lock);
        struct packet *packet = line->transport->ops->receive(line->transport, PULSE_SECONDS);
        pthread_mutex_lock(&line->lock);
        const double now = clock_seconds();
        /* Time in which this process was stopped is nobody's silence. */
        if (now - ticked > GIVE_WAY_SECONDS)
            line->session.heard_at = line->session.worked_at = now;
        if (packet && (line->closing || !take(line, packet)))
            free(packet);
        if (now - ticked < PULSE_SECONDS)
            continue;
        ticked = now;
        if (line->session.id)
            watch_session(line, now);
        else if (line->dialling)
            dial(line, now);
        pthread_cond_broadcast(&line->changed); /* for those who wait for a deadline or for `stop` */
    }
    pthread_mutex_unlock(&line->lock);
    return NULL;
}
