#include "serving/prefix_cache/trim.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/numbers.h"
#include "device/operations.h"

struct stored_file {
    char name[96];
    enum entry_kind kind;
    size_t bytes;
    int64_t used;
    bool deleted;

    /* Of a page: the checkpoints that have it, and those with a state whose last whole page it is. */
    int holders, endings;

    /* Of a checkpoint of this version. A page that is missing is NULL. */
    size_t tokens, age;
    bool has_state;
    struct stored_file **pages;
    int page_count;
};

struct survey {
    const char *folder;
    struct buffer list;
    struct stored_file *files; /* by name */
    size_t count, bytes;
};

static void note_file(void *context, const char *name)
{
    struct survey *survey = context;
    struct stored_file file = {0};
    struct file_stamp stamp;
    if (strlen(name) >= sizeof file.name || !entry_parse_name(name, &file.kind) ||
        !file_stamp_of_path(path_format("%s/%s", survey->folder, name).text, &stamp))
        return;
    memcpy(file.name, name, strlen(name));
    file.bytes = stamp.bytes;
    file.used = stamp.written;
    survey->bytes += file.bytes;
    buffer_append(&survey->list, &file, sizeof file);
}

/* A file begins with its name. */
static int by_name(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int newest_first(const void *first, const void *second)
{
    const int64_t a = ((const struct stored_file *)first)->used, b = ((const struct stored_file *)second)->used;
    return (a < b) - (a > b);
}

static struct stored_file *last_whole_page(const struct stored_file *checkpoint)
{
    const int whole = MIN((int)(checkpoint->tokens / PAGE_TOKENS), checkpoint->page_count);
    return checkpoint->has_state && whole ? checkpoint->pages[whole - 1] : NULL;
}

static bool claim_pages(struct survey *survey, struct stored_file *checkpoint, const struct entry *entry)
{
    checkpoint->pages = calloc((size_t)entry_page_count(entry) + 1, sizeof(struct stored_file *));
    if (!checkpoint->pages)
        return false;
    checkpoint->tokens = entry->count;
    checkpoint->has_state = entry->payload_bytes;
    for (struct entry page; checkpoint->page_count < entry_page_count(entry); checkpoint->page_count++) {
        entry_next_page(entry, checkpoint->page_count, &page);
        struct stored_file *file = bsearch(entry_name(&page).text, survey->files, survey->count, sizeof *file, by_name);
        checkpoint->pages[checkpoint->page_count] = file;
        if (file)
            file->holders++;
    }
    if (last_whole_page(checkpoint))
        last_whole_page(checkpoint)->endings++;
    return true;
}

static bool read_checkpoints(struct survey *survey)
{
    qsort(survey->files, survey->count, sizeof *survey->files, newest_first);
    for (size_t i = 0, age = 0; i < survey->count; i++)
        survey->files[i].age = survey->files[i].kind == ENTRY_CHECKPOINT ? age++ : 0;
    qsort(survey->files, survey->count, sizeof *survey->files, by_name);
    bool ok = true;
    for (struct stored_file *file = survey->files; ok && file < survey->files + survey->count; file++) {
        struct entry entry;
        if (file->kind != ENTRY_CHECKPOINT || entry_read_header(survey->folder, file->name, &entry) != ENTRY_SOUND)
            continue;
        ok = entry.origin.version != ENTRY_VERSION || claim_pages(survey, file, &entry);
        entry_free_tokens(&entry);
    }
    return ok;
}

/* To within a page: back to the last one that lets another checkpoint go on. */
static size_t rebuild_cost(const struct stored_file *checkpoint)
{
    for (int i = checkpoint->page_count; i-- > 0;) {
        const struct stored_file *page = checkpoint->pages[i];
        if (page && (checkpoint->has_state ? page->endings > (page == last_whole_page(checkpoint)) : page->holders > 1))
            return checkpoint->tokens - MIN(checkpoint->tokens, (size_t)(i + 1) * PAGE_TOKENS);
    }
    return checkpoint->tokens;
}

/* An unclaimed file that is newer than the checkpoint may be part of what another process is writing. */
static struct stored_file *choose_victim(const struct survey *survey)
{
    struct stored_file *cheapest = NULL, *oldest = NULL;
    double least = 0;
    for (struct stored_file *file = survey->files; file < survey->files + survey->count; file++) {
        if (file->deleted || file->holders)
            continue;
        if (!file->pages) {
            const bool is_older =
                !oldest || file->used < oldest->used || (file->used == oldest->used && file->kind < oldest->kind);
            oldest = is_older ? file : oldest;
            continue;
        }
        const double worth = (double)rebuild_cost(file) / (double)(1 + file->age);
        if (!cheapest || worth < least) {
            cheapest = file;
            least = worth;
        }
    }
    return oldest && (!cheapest || oldest->used < cheapest->used) ? oldest : cheapest;
}

static void delete_file(struct survey *survey, struct stored_file *file)
{
    disk_delete(path_format("%s/%s", survey->folder, file->name).text);
    file->deleted = true;
    survey->bytes -= file->bytes;
}

static void evict(struct survey *survey, struct stored_file *victim)
{
    delete_file(survey, victim);
    if (last_whole_page(victim))
        last_whole_page(victim)->endings--;
    for (int i = 0; i < victim->page_count; i++)
        if (victim->pages[i] && --victim->pages[i]->holders == 0)
            delete_file(survey, victim->pages[i]);
}

static bool make_room(struct survey *survey, size_t limit, const struct entry *newcomer)
{
    struct stored_file unwritten = {0};
    const bool ok = read_checkpoints(survey) && (!newcomer || claim_pages(survey, &unwritten, newcomer));
    for (struct stored_file *victim; ok && survey->bytes > limit && (victim = choose_victim(survey));)
        evict(survey, victim);
    free(unwritten.pages);
    for (size_t i = 0; i < survey->count; i++)
        free(survey->files[i].pages);
    return ok;
}

bool trim_folder(const char *folder, size_t limit, const struct entry *newcomer, struct error *err)
{
    struct survey survey = {.folder = folder};
    if (!disk_list(folder, note_file, &survey))
        return error_set(err, ERROR_IO, "cannot use %s as --cache-dir: %s", folder, strerror(errno));
    survey.files = (void *)survey.list.data;
    survey.count = survey.list.length / sizeof *survey.files;
    const bool ok = !survey.list.failed && (survey.bytes <= limit || make_room(&survey, limit, newcomer));
    buffer_free(&survey.list);
    return ok || error_no_memory(err, "the list of saved checkpoints");
}
