#include "server/access.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/network.h"
#include "base/text.h"
#include "base/text_file.h"

#define BLANKS " \t\r\n"
#define SCHEME_END "://"

static bool add_key(struct access *access, const char *key, const char *source, struct error *err)
{
    for (const char *at = key; *at; at++)
        if (*at <= ' ' || *at > '~')
            return error_set(err, ERROR_USAGE, "%s: a key must be printable ASCII without spaces", source);
    buffer_append(&access->keys, key, strlen(key) + 1);
    return !access->keys.failed || error_no_memory(err, "the API keys");
}

static char *trim(char *line)
{
    line += strspn(line, BLANKS);
    for (size_t end = strlen(line); end && strchr(BLANKS, line[end - 1]); end--)
        line[end - 1] = '\0';
    return line;
}

static bool read_key_file(struct access *access, const char *path, struct error *err)
{
    const size_t before = access->keys.length;
    struct buffer text = {0};
    bool ok = file_read_text(path, &text, err);
    for (char *rest = text.data; ok && rest;) {
        const char *line = trim(text_split_off(&rest, "\r\n"));
        if (*line && *line != '#')
            ok = add_key(access, line, path, err);
    }
    buffer_free(&text);
    /* An empty file must not leave the server open. */
    return ok && (access->keys.length > before ||
                  error_set(err, ERROR_USAGE, "%s holds no key; write one on each line", path));
}

static bool check_lists(const struct options *options, struct error *err)
{
    for (int i = 0; i < options->server.cors.count; i++) {
        const char *origin = options->server.cors.items[i], *mark = strstr(origin, SCHEME_END);
        if (strcmp(origin, "*") != 0 && (!mark || strpbrk(mark + strlen(SCHEME_END), "/*, ")))
            return error_set(err, ERROR_USAGE,
                             "--cors must be * or one origin without a path, such as https://example.org, not '%s'",
                             origin);
    }
    for (int i = 0; i < options->server.allowed_hosts.count; i++) {
        const char *name = options->server.allowed_hosts.items[i];
        if (!*name || strpbrk(name, ":/*, "))
            return error_set(err, ERROR_USAGE, "--allow-host must be one name without a port, not '%s'", name);
    }
    return true;
}

bool access_init(struct access *access, const struct options *options, struct error *err)
{
    *access = (struct access){.options = options};
    network_host_name(access->machine, sizeof access->machine);
    return check_lists(options, err) &&
           (!options->server.api_key || add_key(access, options->server.api_key, "--api-key", err)) &&
           (!options->server.api_key_file || read_key_file(access, options->server.api_key_file, err));
}

void access_free(struct access *access)
{
    buffer_free(&access->keys);
}

/* The time that it takes depends on the guess's length, and not on how much of it is right. */
static bool is_key(const char *guess, const char *key)
{
    size_t length = strlen(guess);
    while (length && strchr(BLANKS, guess[length - 1])) /* libmicrohttpd leaves them on a header's value */
        length--;
    const size_t key_length = strlen(key);
    volatile size_t difference = length ^ key_length;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(guess[i] ^ key[i % key_length]);
    return difference == 0;
}

/* The key that was guessed, or NULL. */
static const char *find_key(const struct access *access, const char *guess)
{
    const char *found = NULL;
    for (size_t at = 0; guess && at < access->keys.length; at += strlen(access->keys.data + at) + 1)
        found = is_key(guess, access->keys.data + at) ? access->keys.data + at : found;
    return found;
}

/* A message may quote only the beginning of a long value, so this much of a key is hidden too. */
#define TELLING_BYTES 12

static void hide_key(char *text, const char *key)
{
    while (*text) {
        size_t common = 0;
        while (key[common] && text[common] == key[common])
            common++;
        if (!key[common] || common >= TELLING_BYTES)
            memset(text, '*', common);
        text++;
    }
}

void access_hide_keys(const struct access *access, char *text)
{
    for (size_t at = 0; at < access->keys.length; at += strlen(access->keys.data + at) + 1)
        hide_key(text, access->keys.data + at);
}

static const char *bearer_token(const struct http_request *request)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_header(request, "Authorization");
    if (!value || !text_equal_caseless_within(value, scheme, strlen(scheme)))
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

/* Agents often send a placeholder in one header and the key in the other. */
static const char *key_of(const struct access *access, const struct http_request *request)
{
    const char *key = find_key(access, bearer_token(request));
    return key ? key : find_key(access, http_header(request, "x-api-key"));
}

static bool check_key(const struct access *access, const struct http_request *request, struct error *err)
{
    return key_of(access, request) ||
           error_set(err, ERROR_USAGE, "the API key is %s; send the server's as 'Authorization: Bearer' or 'x-api-key'",
                     bearer_token(request) || http_header(request, "x-api-key") ? "wrong" : "missing");
}

struct owner access_owner(const struct access *access, const struct http_request *request)
{
    const char *key = key_of(access, request);
    bool has_rivals = false;
    for (size_t at = 0; key && at < access->keys.length; at += strlen(access->keys.data + at) + 1)
        has_rivals |= strcmp(key, access->keys.data + at) != 0;
    return key ? owner_by_secret((struct owner){0}, key, strlen(key), has_rivals) : (struct owner){0};
}

static bool is_listed(const struct option_list *list, const char *item)
{
    for (int i = 0; i < list->count; i++)
        if (text_equal_caseless(list->items[i], item))
            return true;
    return false;
}

void access_warn_if_open(const struct access *access, const struct listener *listener)
{
    if (access->keys.length)
        return;
    if (!listener->loopback)
        log_warning("anyone who can reach %s can use the model; set --api-key", listener->url);
    if (is_listed(&access->options->server.cors, "*"))
        log_warning("with --cors '*', any web page that you open can use the model; set --api-key");
}

/* Whether nobody else controls the address that this name stands for. */
static bool is_own_name(const struct access *access, const char *name)
{
    char local[sizeof access->machine + sizeof ".local"];
    snprintf(local, sizeof local, "%s.local", access->machine);
    const struct option_list own = {
        {"localhost", "host.docker.internal", access->machine, local, access->options->server.host}, .count = 5};
    return network_is_address(name) || is_listed(&own, name) || is_listed(&access->options->server.allowed_hosts, name);
}

/* A page can point its own name at this machine, and would then count as our origin. It cannot hide that name. */
static bool check_host(const struct access *access, const char *host, struct error *err)
{
    if (!host)
        return true;
    char name[sizeof access->machine];
    const bool bracketed = *host == '[';
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":"), host + bracketed);
    return is_own_name(access, name) ||
           error_set(err, ERROR_USAGE,
                     "the server does not know itself as '%s'; start it with --allow-host or --api-key", name);
}

static bool shares_with(const struct access *access, const char *origin)
{
    return is_listed(&access->options->server.cors, origin) || is_listed(&access->options->server.cors, "*");
}

static bool check_origin(const struct access *access, const char *origin, const char *host, struct error *err)
{
    if (!origin || shares_with(access, origin))
        return true;
    const char *mark = strstr(origin, SCHEME_END);
    return (mark && host && text_equal_caseless(mark + strlen(SCHEME_END), host)) ||
           error_set(err, ERROR_USAGE, "pages from %.200s may not use the server; start it with --cors to let them",
                     origin);
}

enum http_status access_check(const struct access *access, const struct http_request *request, bool needs_key,
                              struct error *err)
{
    const char *host = http_header(request, "Host"), *origin = http_header(request, "Origin");
    if (!access->keys.length)
        return check_host(access, host, err) && check_origin(access, origin, host, err) ? HTTP_OK : HTTP_FORBIDDEN;
    if (access_is_preflight(request))
        return check_origin(access, origin, host, err) ? HTTP_OK : HTTP_FORBIDDEN;
    return !needs_key || check_key(access, request, err) ? HTTP_OK : HTTP_UNAUTHORIZED;
}

void access_share_answer(const struct access *access, struct http_request *request)
{
    const char *origin = http_header(request, "Origin");
    if (access->options->server.cors.count)
        http_add_header(request, "Vary", "Origin");
    if (origin && shares_with(access, origin))
        http_add_header(request, "Access-Control-Allow-Origin", origin);
}

bool access_is_preflight(const struct http_request *request)
{
    return strcmp(request->method, "OPTIONS") == 0 && http_header(request, "Access-Control-Request-Method");
}

void access_answer_preflight(struct http_request *request, const char *method)
{
    const char *headers = http_header(request, "Access-Control-Request-Headers");
    if (headers)
        http_add_header(request, "Access-Control-Allow-Headers", headers);
    http_add_header(request, "Access-Control-Allow-Methods", method);
    http_add_header(request, "Access-Control-Max-Age", "600");
    http_send_bytes(request, HTTP_NO_CONTENT, "text/plain", "", 0);
}
