#include "hub/pull/name.h"

#include <curl/curl.h>
#include <string.h>

#include "base/numbers.h"
#include "format/file_name.h"
#include "format/gguf.h"
#include "hub/pull/settings.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_."
#define MAX_PART_BYTES 96 /* the hub's limit for an owner or a repository */
#define FILE_PARAMETER "show_file_info="

/* 0 if `text` does not begin with an owner's or a repository's name. */
static size_t measure_part(const char *text)
{
    const size_t length = strspn(text, NAME_CHARACTERS);
    return length <= MAX_PART_BYTES && text[0] != '.' && text[0] != '-' ? length : 0;
}

/* The length of the OWNER/REPO that `text` begins with, or 0. */
static size_t measure_repository(const char *text)
{
    const size_t owner = measure_part(text);
    const size_t repository = owner && text[owner] == '/' ? measure_part(text + owner + 1) : 0;
    return repository ? owner + 1 + repository : 0;
}

bool hub_name_is_plain(const char *text)
{
    const size_t length = measure_repository(text);
    return length && (text[length] == '\0' || (text[length] == ':' && text[length + 1]));
}

/* What follows `start`, or NULL if `text` begins otherwise. */
static const char *after(const char *text, const char *start)
{
    return file_name_starts_with(text, start) ? text + strlen(start) : NULL;
}

/* NULL if this is no address on the hub or on the user's mirror. */
static const char *after_host(const char *text)
{
    static const char *const schemes[] = {"https://", "http://", ""};
    static const char *const hosts[] = {"huggingface.co/", "www.huggingface.co/", "hf.co/"};
    const char *rest = after(text, path_format("%s/", hub_endpoint().text).text);
    for (size_t i = 0; !rest && i < COUNT_OF(schemes) * COUNT_OF(hosts); i++)
        rest = after(text, path_format("%s%s", schemes[i / COUNT_OF(hosts)], hosts[i % COUNT_OF(hosts)]).text);
    return rest;
}

bool hub_name_is_meant(const char *text)
{
    return after_host(text) || strstr(text, "://") ||
           (hub_name_is_plain(text) && (strchr(text, ':') || !file_name_is_gguf(text)));
}

/* Any shard stands for its set, and a folder for the type after which it is named. */
static bool read_file(struct hub_name *name, const char *encoded, struct error *err)
{
    const int length = (int)strcspn(encoded, "?&#");
    if (length == 0)
        return true;
    char *path = curl_easy_unescape(NULL, encoded, length, NULL);
    if (!path)
        return error_no_memory(err, "a file name");
    if (path_ends_with(path, "/"))
        path[strlen(path) - 1] = '\0';
    struct gguf_shard_name shard;
    if (gguf_parse_shard_name(path, &shard))
        name->quant = path_format("%.*s-00001-of-%05d.gguf", shard.stem_length, path, shard.count);
    else
        name->quant = path_format("%s", file_name_is_gguf(path) ? path : path_last_part(path));
    curl_free(path);
    return true;
}

/* `rest` follows the repository's name in the address `text`. */
static bool read_route(struct hub_name *name, const char *text, const char *rest, struct error *err)
{
    static const char *const views[] = {"/tree/", "/blob/", "/resolve/"};
    const char *revision = NULL, *shown = strstr(rest, FILE_PARAMETER);
    for (size_t i = 0; !revision && i < COUNT_OF(views); i++)
        revision = after(rest, views[i]);
    if (revision) {
        const int length = (int)strcspn(revision, "/?#");
        if (strcmp(path_format("%.*s", length, revision).text, "main") != 0)
            return error_set(err, ERROR_USAGE,
                             "%s names the revision '%.*s', but only main can be pulled; write main in its place, or "
                             "download the file and give its path",
                             text, length, revision);
        rest = revision + length;
    }
    rest += *rest == '/';
    if (!revision && !strchr("?#", *rest))
        return error_set(err, ERROR_USAGE, "%s is not the address of a model; write OWNER/REPO or OWNER/REPO:QUANT",
                         text);
    return read_file(name, shown ? shown + strlen(FILE_PARAMETER) : rest, err);
}

bool hub_name_read(struct hub_name *name, const char *text, struct error *err)
{
    const char *address = after_host(text), *start = address ? address : text;
    const size_t length = measure_repository(start);
    *name = (struct hub_name){.repository = path_format("%.*s", (int)length, start)};
    if (hub_name_is_plain(start)) {
        name->quant = path_format("%s", start + length + (start[length] == ':'));
        return true;
    }
    if (address && length)
        return read_route(name, text, start + length, err);
    return error_set(err, ERROR_USAGE,
                     "'%s' is not a model's name; write OWNER/REPO, OWNER/REPO:QUANT or its address on Hugging Face",
                     text);
}
