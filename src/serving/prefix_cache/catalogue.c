#include "serving/prefix_cache/catalogue.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/numbers.h"
#include "device/operations.h"
#include "model/identity.h"

enum standing {
    USABLE,
    UNDECIDED, /* until the model's whole name is known */
    UNCHECKED, /* of version 1 */
    ADOPTED,   /* likewise, after its check */

    /* These are remembered too, so that each is read and reported once. */
    FOREIGN,
    DAMAGED,
    NEWER,
    UNREADABLE,
    STANDINGS,
};

/* A checkpoint's file. The records are in the order of their names. */
struct record {
    struct entry_name name;
    enum standing standing;
    struct entry entry; /* has its tokens only while it may be used */
    bool present;
};

static struct record *records_of(const struct catalogue *catalogue)
{
    return (void *)catalogue->records.data;
}

static size_t count_records(const struct catalogue *catalogue)
{
    return catalogue->records.length / sizeof(struct record);
}

void catalogue_free(struct catalogue *catalogue)
{
    for (size_t i = 0; i < count_records(catalogue); i++)
        entry_free_tokens(&records_of(catalogue)[i].entry);
    buffer_free(&catalogue->records);
}

static enum standing judge(struct catalogue *catalogue, struct entry *entry)
{
    const struct folder *folder = catalogue->folder;
    struct entry_origin *origin = &entry->origin;
    if (origin->version == ENTRY_VERSION) {
        if (entry->payload_bytes != folder->state_bytes || origin->page_bytes != folder->page_bytes)
            return FOREIGN;
        return !catalogue->knows_whole                                 ? UNDECIDED
               : fingerprints_equal(&origin->model, &catalogue->whole) ? USABLE
                                                                       : FOREIGN;
    }
    const bool is_whole = entry->payload_bytes == folder->state_bytes;
    if (!is_whole && entry->payload_bytes != folder->state_bytes - folder->draft_state_bytes)
        return FOREIGN;
    origin->page_bytes = folder->page_bytes - (is_whole ? 0 : folder->draft_page_bytes);
    struct error err;
    if (!catalogue->knows_sampled && !catalogue->names.sampled(catalogue->names.context, &catalogue->sampled, &err))
        return UNREADABLE;
    catalogue->knows_sampled = true;
    return fingerprints_equal(&origin->model, &catalogue->sampled) ? UNCHECKED : FOREIGN;
}

struct refreshing {
    struct catalogue *catalogue;
    size_t known; /* the records that are in order */
    int counts[STANDINGS];
};

static void set_standing(struct refreshing *refreshing, struct record *record, enum standing standing)
{
    record->standing = standing;
    refreshing->counts[standing]++;
    if (standing >= FOREIGN)
        entry_free_tokens(&record->entry);
}

static void warn(const struct refreshing *refreshing)
{
    static const char *const reasons[] = {
        [FOREIGN] = "made with another model, device or --kv",
        [DAMAGED] = "damaged",
        [NEWER] = "made by a newer version of Strata",
        [UNREADABLE] = "unreadable",
    };
    for (enum standing standing = FOREIGN; standing < STANDINGS; standing++)
        if (refreshing->counts[standing])
            log_warning("skipping %d of the checkpoints in %s: %s", refreshing->counts[standing],
                        refreshing->catalogue->folder->path, reasons[standing]);
}

static struct path path_of(const struct catalogue *catalogue, const struct record *record)
{
    return path_format("%s/%s", catalogue->folder->path, record->name.text);
}

static bool delete_file(const struct catalogue *catalogue, const struct record *record)
{
    return disk_delete(path_of(catalogue, record).text);
}

static void add_record(struct refreshing *refreshing, const char *name)
{
    static const enum standing flaws[] = {
        [ENTRY_DAMAGED] = DAMAGED, [ENTRY_NEWER] = NEWER, [ENTRY_UNREADABLE] = UNREADABLE};
    struct catalogue *catalogue = refreshing->catalogue;
    struct record record = {.present = true};
    memcpy(record.name.text, name, strlen(name) + 1);
    const enum entry_verdict verdict = entry_read_header(catalogue->folder->path, name, &record.entry);
    if (verdict == ENTRY_UNREADABLE && !disk_has_file(path_of(catalogue, &record).text, NULL))
        return; /* A writer has evicted it since the folder was listed. */
    set_standing(refreshing, &record, verdict == ENTRY_SOUND ? judge(catalogue, &record.entry) : flaws[verdict]);
    if (verdict == ENTRY_DAMAGED && delete_file(catalogue, &record))
        return;
    buffer_append(&catalogue->records, &record, sizeof record);
    if (catalogue->records.failed)
        entry_free_tokens(&record.entry);
    catalogue->records.failed = false;
}

/* A record begins with its name. */
static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void note_file(void *context, const char *name)
{
    struct refreshing *refreshing = context;
    enum entry_kind kind;
    if (!entry_parse_name(name, &kind) || kind != ENTRY_CHECKPOINT)
        return;
    struct record *records = records_of(refreshing->catalogue);
    struct record *record =
        refreshing->known ? bsearch(name, records, refreshing->known, sizeof *record, by_name) : NULL;
    if (record)
        record->present = true;
    else
        add_record(refreshing, name);
}

/* Drops the records that are not `present`, and clears that flag in the rest. */
static void sweep(struct catalogue *catalogue)
{
    struct record *records = records_of(catalogue);
    size_t kept = 0;
    for (size_t i = 0; i < count_records(catalogue); i++) {
        if (!records[i].present) {
            entry_free_tokens(&records[i].entry);
            continue;
        }
        records[i].present = false;
        records[kept++] = records[i];
    }
    catalogue->records.length = kept * sizeof *records;
}

static void learn_whole_name(struct refreshing *refreshing, double seconds)
{
    struct catalogue *catalogue = refreshing->catalogue;
    struct error not_yet;
    if (catalogue->knows_whole ||
        !catalogue->names.whole(catalogue->names.context, seconds, &catalogue->whole, &not_yet))
        return;
    catalogue->knows_whole = true;
    for (size_t i = 0; i < count_records(catalogue); i++) {
        struct record *record = &records_of(catalogue)[i];
        if (record->standing == UNDECIDED)
            set_standing(refreshing, record, judge(catalogue, &record->entry));
    }
}

static void refresh(struct catalogue *catalogue, double seconds)
{
    struct refreshing refreshing = {catalogue, .known = count_records(catalogue)};
    learn_whole_name(&refreshing, seconds);
    disk_list(catalogue->folder->path, note_file, &refreshing);
    const bool has_grown = count_records(catalogue) > refreshing.known;
    sweep(catalogue);
    if (has_grown)
        qsort(records_of(catalogue), count_records(catalogue), sizeof(struct record), by_name);
    warn(&refreshing);
}

void catalogue_refresh(struct catalogue *catalogue)
{
    refresh(catalogue, 0);
}

static bool may_use(const struct owner *owner, const struct entry *entry)
{
    return fingerprints_equal(&entry->origin.owner, &owner->id) ||
           (!owner->has_rivals && fingerprints_equal(&entry->origin.owner, &(struct fingerprint){0}));
}

static const struct entry *find_best(const struct catalogue *catalogue, enum standing standing, struct match *match)
{
    const struct entry *best = NULL;
    for (size_t i = 0; i < count_records(catalogue); i++) {
        const struct record *record = &records_of(catalogue)[i];
        if (record->standing == standing && may_use(&match->owner, &record->entry) &&
            match_consider(match, record->entry.tokens, record->entry.count))
            best = &record->entry;
    }
    return best;
}

/* Of equal checkpoints, that of this version wins. */
const struct entry *catalogue_find(struct catalogue *catalogue, struct match *match)
{
    refresh(catalogue, 0);
    struct match hopeful = *match;
    if (find_best(catalogue, UNDECIDED, &hopeful))
        refresh(catalogue, IDENTITY_PATIENCE_SECONDS);
    const struct entry *current = find_best(catalogue, USABLE, match), *adopted = find_best(catalogue, ADOPTED, match);
    return adopted ? adopted : current;
}

void catalogue_discard(struct catalogue *catalogue, const struct entry *checkpoint)
{
    struct record *records = records_of(catalogue);
    const size_t index = (size_t)((const char *)checkpoint - (const char *)records) / sizeof *records;
    entry_free_tokens(&records[index].entry);
    records[index].standing = DAMAGED;
    if (!delete_file(catalogue, &records[index]))
        return;
    catalogue->records.length -= sizeof *records;
    memmove(&records[index], &records[index + 1], (count_records(catalogue) - index) * sizeof *records);
}

bool catalogue_find_unchecked(struct catalogue *catalogue, struct match match, struct entry *first_page)
{
    const struct match start = match;
    if (!find_best(catalogue, UNCHECKED, &match))
        return false;
    match = start;
    catalogue_find(catalogue, &match);
    const struct entry *best = find_best(catalogue, UNCHECKED, &match);
    if (best)
        entry_next_page(best, 0, first_page);
    return best;
}

bool catalogue_next_unchecked(const struct catalogue *catalogue, const struct token_list *held,
                              struct entry *first_page)
{
    for (size_t i = 0; i < count_records(catalogue); i++) {
        if (records_of(catalogue)[i].standing != UNCHECKED)
            continue;
        entry_next_page(&records_of(catalogue)[i].entry, 0, first_page);
        if (tokens_common_prefix(first_page->tokens, first_page->count, held->ids, held->count) == first_page->count)
            return true;
    }
    return false;
}

void catalogue_conclude_check(struct catalogue *catalogue, const struct entry *first_page, bool agrees)
{
    const struct entry_name checked = entry_name(first_page);
    struct refreshing refreshing = {.catalogue = catalogue};
    for (size_t i = 0; i < count_records(catalogue); i++) {
        struct record *record = &records_of(catalogue)[i];
        struct entry page;
        if (record->standing != UNCHECKED)
            continue;
        entry_next_page(&record->entry, 0, &page);
        if (strcmp(entry_name(&page).text, checked.text) == 0)
            set_standing(&refreshing, record, agrees ? ADOPTED : FOREIGN);
    }
    warn(&refreshing);
}
