#include "engine/cache/archive.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/thread.h"

/* A checkpoint's file. Those that cannot be used are remembered too, so that each is read and reported once. */
struct record {
    struct record *next;
    struct entry_name name;
    struct token_list tokens; /* empty if it cannot be used */
    bool present;
};

struct archive {
    struct folder folder;
    struct path path;
    struct record *records, *found;

    /* The writer takes what lies between `written` and `queued`. A checkpoint is in there at most once. */
    struct checkpoint *queue[MAX_CHECKPOINTS];
    struct counter queued, written;
    pthread_t writer;
};

/* Ends at a NULL in the queue. */
static void *write_queue(void *argument)
{
    struct archive *archive = argument;
    bool failing = false;
    for (unsigned done = 0;; done++) {
        counter_await(&archive->queued, done, 0);
        struct checkpoint *checkpoint = archive->queue[done % MAX_CHECKPOINTS];
        if (!checkpoint)
            return NULL;
        struct error err;
        const bool ok = folder_store(&archive->folder, checkpoint, &err);
        if (!ok && !failing)
            log_warning("a conversation was not saved to disk: %s", err.message);
        failing = !ok;
        checkpoint->busy = false;
        counter_add(&archive->written, 1);
    }
}

static void enqueue(struct archive *archive, struct checkpoint *checkpoint)
{
    archive->queue[archive->queued.value % MAX_CHECKPOINTS] = checkpoint;
    counter_add(&archive->queued, 1);
}

void archive_store(struct archive *archive, struct checkpoint *checkpoint)
{
    if (!atomic_exchange(&checkpoint->busy, true))
        enqueue(archive, checkpoint);
}

void archive_flush(struct archive *archive)
{
    for (unsigned written = archive->written.value; written != archive->queued.value;)
        written = counter_await(&archive->written, written, 0);
}

static struct record *find_record(const struct archive *archive, const char *name)
{
    struct record *record = archive->records;
    while (record && strcmp(record->name.text, name) != 0)
        record = record->next;
    return record;
}

/* A damaged file is deleted, so that it gets written anew. */
static void discard(struct archive *archive, struct record *record)
{
    token_list_free(&record->tokens);
    if (folder_delete(&archive->folder, record->name.text))
        record->name.text[0] = '\0';
}

static enum entry_verdict add_record(struct archive *archive, const char *name)
{
    struct record *record = calloc(1, sizeof *record);
    if (!record)
        return ENTRY_UNREADABLE;
    memcpy(record->name.text, name, strlen(name) + 1);
    record->present = true;
    record->next = archive->records;
    archive->records = record;
    const enum entry_verdict verdict =
        entry_read_tokens(archive->folder.path, name, &archive->folder.model, &record->tokens);
    if (verdict == ENTRY_DAMAGED)
        discard(archive, record);
    return verdict;
}

/* Drops the records that are not `present`, and clears that flag in the rest. */
static void sweep(struct archive *archive)
{
    for (struct record **link = &archive->records; *link;) {
        struct record *record = *link;
        if (record->present) {
            record->present = false;
            link = &record->next;
        } else {
            *link = record->next;
            token_list_free(&record->tokens);
            free(record);
        }
    }
}

/* The folder is the only truth, whichever thread or process changed it. */
static void refresh(struct archive *archive)
{
    static const char *const reasons[] = {
        [ENTRY_DAMAGED] = "damaged",
        [ENTRY_FOREIGN] = "made with another model, device or --kv",
        [ENTRY_NEWER] = "made by a newer version of Strata",
        [ENTRY_UNREADABLE] = "unreadable",
    };
    int counts[ENTRY_UNREADABLE + 1] = {0};
    DIR *listing = opendir(archive->folder.path);
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        enum entry_kind kind;
        if (!entry_parse_name(item->d_name, &kind) || kind != ENTRY_CHECKPOINT)
            continue;
        struct record *record = find_record(archive, item->d_name);
        if (record)
            record->present = true;
        else
            counts[add_record(archive, item->d_name)]++;
    }
    if (listing)
        closedir(listing);
    sweep(archive);
    for (enum entry_verdict verdict = ENTRY_DAMAGED; verdict <= ENTRY_UNREADABLE; verdict++)
        if (counts[verdict])
            log_warning("skipping %d of the checkpoints in %s: %s", counts[verdict], archive->folder.path,
                        reasons[verdict]);
}

struct archive *archive_open(const struct folder *folder, struct error *err)
{
    struct archive *archive = calloc(1, sizeof *archive);
    if (!archive) {
        (void)error_no_memory(err, "the conversation cache");
        return NULL;
    }
    archive->path = path_format("%s", folder->path);
    archive->folder = *folder;
    archive->folder.path = archive->path.text;
    if (!folder_prepare(folder, err) || !thread_start(&archive->writer, "cache-writer", write_queue, archive, err)) {
        free(archive);
        return NULL;
    }
    refresh(archive);
    return archive;
}

void archive_close(struct archive *archive)
{
    if (!archive)
        return;
    archive_flush(archive);
    enqueue(archive, NULL);
    pthread_join(archive->writer, NULL);
    sweep(archive);
    free(archive);
}

bool archive_find(struct archive *archive, struct match *match)
{
    refresh(archive);
    archive->found = NULL;
    for (struct record *record = archive->records; record; record = record->next)
        if (match_consider(match, record->tokens.ids, record->tokens.count))
            archive->found = record;
    return archive->found != NULL;
}

void archive_discard(struct archive *archive)
{
    discard(archive, archive->found);
}

bool archive_load(struct archive *archive, struct checkpoint *checkpoint)
{
    struct error err;
    if (folder_load(&archive->folder, &archive->found->tokens, checkpoint, &err))
        return true;
    log_warning("skipping a saved checkpoint of %zu tokens: %s", archive->found->tokens.count, err.message);
    discard(archive, archive->found);
    return false;
}
