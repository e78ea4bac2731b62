#include "hub/pull/sidecar.h"

#include <string.h>

#include "base/log.h"
#include "format/gguf.h"
#include "hub/pull/choice.h"
#include "hub/pull/settings.h"

static bool lacks_draft_layer(const char *model)
{
    struct error ignored;
    struct gguf *gguf = gguf_open(model, &ignored);
    bool lacks = gguf != NULL;
    for (size_t i = 0; lacks && i < gguf_tensor_count(gguf); i++)
        lacks = !strstr(gguf_tensor_at(gguf, i)->name, ".nextn.");
    gguf_close(gguf);
    return lacks;
}

static bool create_empty(const char *path, struct error *err)
{
    struct new_file file;
    return disk_make_parents(path, err) && new_file_create(&file, path, err) && new_file_finish(&file, true, err);
}

static void warn(const struct error *failure)
{
    log_warning("the draft layer's side-car was not fetched, so the model will run without it: %s", failure->message);
}

void hub_pull_sidecar(const struct hub_cache *cache, struct hub_client *client, struct hub_listing *listing,
                      const char *model)
{
    const struct path snapshot = path_format("%s/", hub_cache_snapshot(cache, listing->commit).text);
    const struct path pending = hub_cache_pending_sidecar(cache, model);
    const size_t length = strlen(snapshot.text);
    const bool wanted = strncmp(model, snapshot.text, length) == 0 && lacks_draft_layer(model) &&
                        hub_choose_sidecar(listing, model + length, FILE_DRAFT_SIDECAR);
    struct error failure;
    if (!wanted || (create_empty(pending.text, &failure) && hub_cache_fill(cache, client, listing, &failure)))
        disk_delete(pending.text);
    else
        warn(&failure);
}

void hub_resume_sidecar(const struct hub_cache *cache, const char *model)
{
    if (hub_is_offline() || !disk_has_file(hub_cache_pending_sidecar(cache, model).text, NULL))
        return;
    struct error failure;
    struct hub_listing listing = {0};
    struct hub_client *client = hub_client_open(&failure);
    if (client && hub_list_remote(&listing, client, cache->repository, &failure))
        hub_pull_sidecar(cache, client, &listing, model);
    else
        warn(&failure);
    hub_listing_free(&listing);
    hub_client_close(client);
}
