#include "hub/pull/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "hub/pull/settings.h"

#define MAX_FAILURES 5 /* in a row, without a new byte between them */
#define FIRST_PAUSE_SECONDS 0.25
#define MAX_PAUSE_SECONDS 301 /* outlasts a window of the hub's rate limits */
#define CONNECT_SECONDS 15L
#define MAX_REDIRECTS 10L

/* The hub's storage refuses to send a very large file in one answer. */
#define MAX_RANGE_BYTES (4 * GIB)

struct hub_client {
    CURL *curl;
    struct curl_slist *headers; /* NULL without a token */
    struct path endpoint;
    bool reached; /* the hub has answered once, so a failure to connect may pass */
    char cause[CURL_ERROR_SIZE];

    /* The request at hand */
    struct hub_sink *sink;
    size_t first_byte;
    struct error *err;
    bool sink_failed;
};

long hub_last_status(const struct hub_client *client)
{
    long status = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static const char *last_header(const struct hub_client *client, const char *name)
{
    struct curl_header *header;
    return curl_easy_header(client->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

/* Only the query is taken: mirrors pass on links to the main hub, and the token must stay with the user's endpoint. */
struct path hub_next_page(const struct hub_client *client)
{
    const char *links = last_header(client, "Link"), *link = strstr(links, "rel=\"next\"");
    while (link && link > links && *link != '<')
        link--;
    const char *query = link ? strchr(link, '?') : NULL;
    return path_format("%.*s", query ? (int)strcspn(query, ">") : 0, query ? query : "");
}

struct path hub_encode_path(const char *path)
{
    struct path encoded = {""};
    size_t length = 0;
    for (const unsigned char *c = (const unsigned char *)path; *c && length + sizeof "%FF" <= sizeof encoded.text; c++)
        length += (size_t)snprintf(encoded.text + length, sizeof "%FF",
                                   isalnum(*c) || strchr("/-_.~", *c) ? "%c" : "%%%02X", *c);
    return encoded;
}

static bool begins_where_asked(const struct hub_client *client)
{
    const long status = hub_last_status(client);
    const char *range = last_header(client, "Content-Range");
    if (status == HTTP_PARTIAL)
        return strtoull(range + strcspn(range, "0123456789"), NULL, 10) == client->first_byte;
    return status == HTTP_OK && client->first_byte == 0;
}

static size_t receive(char *bytes, size_t size, size_t count, void *argument)
{
    struct hub_client *client = argument;
    struct hub_sink *sink = client->sink;
    if (!begins_where_asked(client))
        return 0;
    client->sink_failed = !sink->write(sink->context, bytes, size * count, sink->length, client->err);
    if (client->sink_failed)
        return 0;
    sink->length += size * count;
    return size * count;
}

static bool set_token(struct hub_client *client, struct error *err)
{
    const struct path token = hub_token();
    if (!token.text[0])
        return true;
    /* libcurl leaves this header out when a redirect leads to another host, port or scheme. */
    client->headers = curl_slist_append(NULL, path_format("Authorization: Bearer %s", token.text).text);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, client->headers);
    return client->headers || error_no_memory(err, "a request");
}

static void set_options(struct hub_client *client)
{
    CURL *curl = client->curl;
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "strata/" STRATA_VERSION);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                     strncmp(client->endpoint.text, "https", 5) ? "http,https" : "https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, hub_stall_seconds());
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->cause);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, client);
    if (hub_certificate_file())
        curl_easy_setopt(curl, CURLOPT_CAINFO, hub_certificate_file());
    if (hub_certificate_folder())
        curl_easy_setopt(curl, CURLOPT_CAPATH, hub_certificate_folder());
}

struct hub_client *hub_client_open(struct error *err)
{
    struct hub_client *client = calloc(1, sizeof *client);
    if (client)
        *client = (struct hub_client){.curl = curl_easy_init(), .endpoint = hub_endpoint()};
    if (client && client->curl ? set_token(client, err) : error_no_memory(err, "a connection")) {
        set_options(client);
        return client;
    }
    hub_client_close(client);
    return NULL;
}

void hub_client_close(struct hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    free(client);
}

static bool may_pass(const struct hub_client *client, CURLcode code)
{
    const long status = hub_last_status(client);
    switch (code) {
    case CURLE_HTTP_RETURNED_ERROR:
        return status == HTTP_TIMEOUT || status == HTTP_TOO_MANY || status >= HTTP_FAILED;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
        return client->reached;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return true;
    default:
        return false;
    }
}

static const char *describe_refusal(const struct hub_client *client, long status)
{
    if (strcmp(last_header(client, "X-Error-Code"), "GatedRepo") == 0)
        return "the repository is gated; accept its terms on its page, and set HF_TOKEN to a token of that account";
    if (status == HTTP_UNAUTHORIZED && client->headers)
        return "the token was refused, or the repository was not found; check the name and HF_TOKEN";
    if (status == HTTP_UNAUTHORIZED)
        return "the repository was not found, or is private or gated; check the name, or set HF_TOKEN";
    if (status == HTTP_FORBIDDEN)
        return "access is denied; if the repository is gated, accept its terms on its page and set HF_TOKEN";
    if (status == HTTP_NOT_FOUND)
        return "it was not found; check the name, and set HF_TOKEN if the repository is private";
    if (status == HTTP_TOO_MANY && !client->headers)
        return "the hub's rate limit was reached; set HF_TOKEN, which has a higher one, or try again in five minutes";
    return "the hub is busy or failing; try again later, and the download will resume";
}

static void describe_failure(const struct hub_client *client, CURLcode code, const char *subject, struct error *err)
{
    const long status = hub_last_status(client);
    if (code == CURLE_OK || code == CURLE_HTTP_RETURNED_ERROR || code == CURLE_WRITE_ERROR)
        error_record(err, ERROR_IO, "cannot get %s from %s (HTTP %ld): %s", subject, client->endpoint.text, status,
                     describe_refusal(client, status));
    else
        error_record(
            err, ERROR_IO,
            "cannot %s %s for %s: %s; check the network, HF_ENDPOINT and SSL_CERT_FILE, then run again to resume",
            client->reached ? "keep a connection to" : "reach", client->endpoint.text, subject,
            client->cause[0] ? client->cause : curl_easy_strerror(code));
}

/* The hub tells of its limits as in `RateLimit: "api";r=0;t=55`: no requests remain, and the window has 55 s to go. */
static double seconds_asked(const struct hub_client *client)
{
    const char *limit = last_header(client, "RateLimit"), *reset = strstr(limit, "t=");
    if (hub_last_status(client) == HTTP_TOO_MANY && strstr(limit, "r=0") && reset)
        return (double)strtol(reset + strlen("t="), NULL, 10) + 1;
    curl_off_t seconds = 0;
    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &seconds);
    return (double)seconds;
}

static void pause_before_retry(const struct hub_client *client, CURLcode code, const char *subject, int failures)
{
    const double asked = seconds_asked(client);
    const double seconds = MIN(MAX(asked, FIRST_PAUSE_SECONDS * (1 << (failures - 1))), MAX_PAUSE_SECONDS);
    log_warning("%s: %s; trying again in %.3g s", subject, client->cause[0] ? client->cause : curl_easy_strerror(code),
                seconds);
    clock_sleep(seconds);
}

static CURLcode attempt(struct hub_client *client)
{
    const size_t first = client->first_byte = client->sink->length, size = client->sink->size;
    const struct path range = size == HUB_UNKNOWN_SIZE
                                  ? path_format("%zu-", first)
                                  : path_format("%zu-%zu", first, MIN(first + MAX_RANGE_BYTES, size) - 1);
    curl_easy_setopt(client->curl, CURLOPT_RANGE, first || size != HUB_UNKNOWN_SIZE ? range.text : NULL);
    const CURLcode code = curl_easy_perform(client->curl);
    client->reached = client->reached || hub_last_status(client) != 0;
    return code;
}

bool hub_get(struct hub_client *client, const char *route, const char *subject, struct hub_sink *sink,
             struct error *err)
{
    curl_easy_setopt(client->curl, CURLOPT_URL, path_format("%s/%s", client->endpoint.text, route).text);
    client->sink = sink;
    client->err = err;
    client->sink_failed = false;
    size_t furthest = sink->length;
    for (int failures = 0, restarts = 0;;) {
        const CURLcode code = attempt(client);
        const long status = hub_last_status(client);
        const bool arrived = code == CURLE_OK && begins_where_asked(client);
        if (arrived && status == HTTP_PARTIAL && sink->size != HUB_UNKNOWN_SIZE && sink->length > client->first_byte &&
            sink->length < sink->size)
            continue;
        if (arrived || client->sink_failed)
            return arrived;
        const bool range_refused = client->first_byte && !begins_where_asked(client) &&
                                   (status == HTTP_OK || status == HTTP_PARTIAL || status == HTTP_BAD_RANGE);
        failures = sink->length > furthest ? 1 : failures + 1;
        furthest = MAX(furthest, sink->length);
        if (range_refused ? ++restarts >= MAX_FAILURES : failures >= MAX_FAILURES || !may_pass(client, code)) {
            describe_failure(client, code, subject, err);
            return false;
        }
        if (range_refused)
            log_warning("%s: the server cannot resume, so the download starts again", subject);
        else
            pause_before_retry(client, code, subject, failures);
        if (range_refused || !sink->resumable) {
            sink->length = 0;
            if (!sink->discard(sink->context, err))
                return false;
        }
    }
}
