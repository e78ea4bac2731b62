#include "hub/pull/settings.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/process.h"
#include "base/text.h"
#include "base/text_file.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define DEFAULT_STALL_SECONDS 30

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && value[0] ? value : fallback;
}

/* Joins the two, with a leading ~ expanded. Empty if `folder` is, or if there is no home for the ~. */
static struct path join(const char *folder, const char *rest)
{
    if (folder[0] != '~')
        return path_format("%s%s", folder, folder[0] ? rest : "");
    const char *home = process_home();
    return home ? path_format("%s%s%s", home, folder + 1, rest) : (struct path){""};
}

/* What the variable names, or else `rest` in the folder that HF_HOME names. */
static struct path place(const char *name, const char *rest)
{
    const struct path usual_home = join(variable("XDG_CACHE_HOME", "~/.cache"), "/huggingface");
    const char *named = variable(name, NULL);
    return named ? join(named, "") : join(variable("HF_HOME", usual_home.text), rest);
}

struct path hub_endpoint(void)
{
    struct path endpoint = path_format("%s", variable("HF_ENDPOINT", DEFAULT_ENDPOINT));
    while (path_ends_with(endpoint.text, "/"))
        endpoint.text[strlen(endpoint.text) - 1] = '\0';
    return endpoint;
}

struct path hub_cache_folder(void)
{
    return place("HF_HUB_CACHE", "/hub");
}

struct path hub_token(void)
{
    const struct path file = place("HF_TOKEN_PATH", "/token");
    struct buffer stored = {0};
    const char *token = variable("HF_TOKEN", NULL);
    if (!token) {
        struct error why;
        const bool is_read = file_read_text(file.text, &stored, &why);
        if (!is_read && disk_has_file(file.text, NULL))
            log_warning("going on without the hub's token: %s", why.message);
        token = is_read && stored.data ? stored.data : "";
    }
    token += strspn(token, " \t\r\n");
    const struct path word = path_format("%.*s", (int)strcspn(token, " \t\r\n"), token);
    buffer_free(&stored);
    return word;
}

bool hub_is_offline(void)
{
    static const char *const truths[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(truths); i++)
        if (text_equal_caseless(variable("HF_HUB_OFFLINE", ""), truths[i]))
            return true;
    return false;
}

long hub_stall_seconds(void)
{
    const long seconds = strtol(variable("HF_HUB_DOWNLOAD_TIMEOUT", ""), NULL, 10);
    return seconds > 0 ? seconds : DEFAULT_STALL_SECONDS;
}

const char *hub_certificate_file(void)
{
    return variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", variable("REQUESTS_CA_BUNDLE", NULL)));
}

const char *hub_certificate_folder(void)
{
    return variable("SSL_CERT_DIR", NULL);
}
