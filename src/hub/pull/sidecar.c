#include "hub/pull/sidecar.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/text.h"
#include "format/gguf.h"
#include "hub/pull/choice.h"
#include "hub/pull/settings.h"
#include "model/model.h"
#include "model/sidecar.h"

/* Both repositories of a row hold types of the same base model. */
static const struct {
    const char *borrower, *lender;
} lenders[] = {
    {"ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF", "unsloth/Qwen3.8-Flash-Next-GGUF"},
};

/* Gemma 4's repositories have mtp- files too, which are drafters of another kind. */
static bool lacks_draft_layer(const char *model)
{
    struct error ignored;
    struct gguf *gguf = gguf_open(model, &ignored);
    const struct architecture *architecture = gguf ? architecture_find(gguf, &ignored) : NULL;
    bool lacks = gguf && (!architecture || architecture->draft_layer);
    for (size_t i = 0; lacks && i < gguf_tensor_count(gguf); i++)
        lacks = !strstr(gguf_tensor_at(gguf, i)->name, ".nextn.");
    gguf_close(gguf);
    return lacks;
}

static bool lacks_ngram_table(const char *model)
{
    struct error ignored;
    struct gguf *gguf = gguf_open(model, &ignored);
    const bool lacks = gguf && model_lacks_ngram_table(gguf);
    gguf_close(gguf);
    return lacks;
}

static bool lacks_tower(const char *path)
{
    struct error ignored;
    struct model *model = model_open(path, "off", &ignored);
    const bool lacks = model && model->config.pictures.possible && !gguf_find(model->gguf, "clip.vision.block_count");
    model_close(model);
    return lacks;
}

bool hub_lacks_part(const char *model, enum file_role role)
{
    return (role == FILE_TOWER ? lacks_tower : role == FILE_NGRAM_TABLE ? lacks_ngram_table : lacks_draft_layer)(model);
}

static const char *part_name(enum file_role role)
{
    return role == FILE_TOWER ? "vision tower" : "draft layer";
}

const char *hub_sidecar_lender(const char *repository)
{
    for (size_t i = 0; i < COUNT_OF(lenders); i++)
        if (text_equal_caseless(repository, lenders[i].borrower))
            return lenders[i].lender;
    return NULL;
}

bool hub_list_lent_sidecar(struct hub_listing *lent, struct hub_client *client, const char *lender, const char *model,
                           enum file_role role, struct error *err)
{
    return hub_list_remote(lent, client, lender, err) &&
           (hub_choose_sidecar(lent, model, role) ||
            error_set(err, ERROR_IO, "%s has none any more; get one elsewhere, and name it with %s", lender,
                      role == FILE_TOWER ? "--mmproj" : "--mtp"));
}

/* Whether the model has that part neither in its file nor beside it. */
static bool is_without(const char *model, enum file_role role)
{
    char *found = sidecar_find(model, role);
    const bool has_one = found != NULL;
    free(found);
    return !has_one && hub_lacks_part(model, role);
}

/* A cached model, and where it lies. */
struct fetch {
    const struct hub_cache *cache;
    struct hub_client *client;
    struct hub_listing *listing;
    const char *model;
    struct path commit, pending;
    const char *file; /* in the snapshot of `commit` */
};

/* The file joins the model's own snapshot. There loading finds it, and any tool that removes the model removes it. */
static bool borrow(const struct fetch *fetch, const char *lender, enum file_role role, struct error *err)
{
    log_info("%s has no %s, so the side-car of the same base model comes from %s", fetch->cache->repository,
             part_name(role), lender);
    struct hub_listing lent = {0};
    const bool ok = hub_list_lent_sidecar(&lent, fetch->client, lender, fetch->file, role, err) &&
                    hub_cache_fill_from(fetch->cache, fetch->commit.text, fetch->client, lender, &lent, err);
    hub_listing_free(&lent);
    return ok;
}

static bool create_empty(const char *path, struct error *err)
{
    struct new_file file;
    return disk_make_parents(path, err) && new_file_create(&file, path, err) && new_file_finish(&file, true, err);
}

/* A tower does not change when a model is quantised anew, so a model of an older revision gets the current one. */
static bool fetch_part(const struct fetch *fetch, enum file_role role, struct error *err)
{
    const struct hub_cache *cache = fetch->cache;
    const bool is_current = strcmp(fetch->commit.text, fetch->listing->commit) == 0;
    const bool is_offered = hub_choose_sidecar(fetch->listing, fetch->file, role);
    const char *lender = hub_sidecar_lender(cache->repository);
    if (is_offered && is_current)
        return !hub_lacks_part(fetch->model, role) ||
               (create_empty(fetch->pending.text, err) && hub_cache_fill(cache, fetch->client, fetch->listing, err));
    const bool takes_newer = is_offered && role == FILE_TOWER;
    if (!(takes_newer || lender) || !is_without(fetch->model, role))
        return true;
    return create_empty(fetch->pending.text, err) &&
           (takes_newer
                ? hub_cache_fill_from(cache, fetch->commit.text, fetch->client, cache->repository, fetch->listing, err)
                : borrow(fetch, lender, role, err));
}

static bool fetch_or_warn(const struct fetch *fetch, enum file_role role)
{
    struct error failure;
    if (fetch_part(fetch, role, &failure))
        return true;
    log_warning("the %s's side-car was not fetched, so the model will run without it: %s", part_name(role),
                failure.message);
    return false;
}

void hub_pull_sidecars(const struct hub_cache *cache, struct hub_client *client, struct hub_listing *listing,
                       const char *model, enum pull_reason reason)
{
    const struct path snapshots = hub_cache_snapshot(cache, "");
    if (strncmp(model, snapshots.text, strlen(snapshots.text)) != 0)
        return;
    const char *place = model + strlen(snapshots.text), *file = strchr(place, '/') + 1;
    const struct fetch fetch = {cache,
                                client,
                                listing,
                                model,
                                .commit = path_format("%.*s", (int)(file - 1 - place), place),
                                .pending = hub_cache_pending_sidecar(cache, model),
                                .file = file};
    const bool has_draft_layer = fetch_or_warn(&fetch, FILE_DRAFT_SIDECAR);
    const bool has_tower = reason == PULL_WITHOUT_TOWER || fetch_or_warn(&fetch, FILE_TOWER);
    if (has_draft_layer && has_tower)
        disk_delete(fetch.pending.text);
}

static bool may_gain(const struct hub_cache *cache, const char *model)
{
    return (hub_sidecar_lender(cache->repository) && is_without(model, FILE_DRAFT_SIDECAR)) ||
           is_without(model, FILE_TOWER);
}

void hub_resume_sidecars(const struct hub_cache *cache, const char *model, enum pull_reason reason)
{
    const bool is_pending = disk_has_file(hub_cache_pending_sidecar(cache, model).text, NULL);
    if (hub_is_offline() || !(is_pending || (reason == PULL_ON_REQUEST && may_gain(cache, model))))
        return;
    struct error failure;
    struct hub_listing listing = {0};
    struct hub_client *client = hub_client_open(&failure);
    if (client && hub_list_remote(&listing, client, cache->repository, &failure))
        hub_pull_sidecars(cache, client, &listing, model, reason);
    else
        log_warning("a side-car was not fetched, so the model will run without it: %s", failure.message);
    hub_listing_free(&listing);
    hub_client_close(client);
}
