/* The input is a line with an r if the model is recurrent, and then a line for each thing that happens to a cache's
 * folder. Files are numbered in the order of their names.
 *
 *     s KIND LENGTH          store a conversation        l KIND LENGTH    load the best for such a prompt
 *     w FILE OFFSET BYTES    overwrite part of a file    t FILE LENGTH    cut it short, or make it longer
 *     c FILE OTHER           copy another over it        d FILE           delete it
 *     n FILE                 rename a checkpoint so that its header's checksum is right again
 *
 * Whatever is loaded must be what was stored, and storing a conversation again must heal it. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "device/operations.h"
#include "serving/prefix_cache/catalogue.h"
#include "support.h"

#define MOST_STEPS 12
#define MOST_TOKENS (3 * PAGE_TOKENS)
#define LIMIT (8 * KIB)

/* Of the stored format. */
enum {
    VERSION_AT = 8,
    MODEL_AT = 16,
    COUNT_AT = 48,
    PAYLOAD_AT = 56,
    OWNER_AT = 64,
    PAGE_BYTES_AT = 80,
    TOKENS_AT = 88
};

static const struct fingerprint model = {"a model to fuzz"};

struct scene {
    struct folder folder;
    struct catalogue catalogue;
    struct token_list last_stored;
    bool forged; /* a checkpoint may be valid, and yet have another's state */
    bool newer;  /* a file may look like a later release's, which is left alone */
};

/* Conversations part from kind 0 after 50 tokens for each step of their kind. */
static struct token_list conversation(size_t kind, size_t length)
{
    static int32_t ids[4][MOST_TOKENS + 1];
    kind %= COUNT_OF(ids);
    for (size_t i = 0; i <= MOST_TOKENS; i++)
        ids[kind][i] = (int32_t)(i + (i >= 50 * kind ? 1000 * kind : 0));
    return (struct token_list){ids[kind], .count = 1 + (length - 1) % MOST_TOKENS};
}

/* A state is the last token, and a page is its first. */
static void store(struct scene *scene, struct token_list tokens)
{
    struct tree *tree = tree_open(MIB, scene->folder.state_bytes, scene->folder.page_bytes);
    struct checkpoint *checkpoint = tree_reserve(tree, (struct prefix){.tokens = tokens.ids, tokens.count});
    if (checkpoint->state)
        memcpy(checkpoint->state, &tokens.ids[tokens.count - 1], sizeof(int32_t));
    for (int i = 0; i < checkpoint->page_count; i++)
        memcpy(checkpoint->pages[i]->data, &tokens.ids[i * PAGE_TOKENS], sizeof(int32_t));
    struct error err;
    if (!folder_store(&scene->folder, &model, checkpoint, &err))
        fail("%s", err.message);
    tree_close(tree);
    scene->last_stored = tokens;
}

/* Returns how many of the tokens it got. */
static size_t load(struct scene *scene, struct token_list tokens)
{
    struct match match = {{tokens.ids, .count = tokens.count + 1}, .rewinds = !scene->folder.state_bytes};
    const struct entry *stored = catalogue_find(&scene->catalogue, &match);
    if (!stored)
        return 0;
    CHECK(match.usable > 0 && match.usable <= tokens.count);
    struct tree *tree = tree_open(MIB, scene->folder.state_bytes, scene->folder.page_bytes);
    struct checkpoint *checkpoint = tree_reserve(tree, (struct prefix){.tokens = tokens.ids, match.usable});
    const bool loaded = folder_load(&scene->folder, stored, checkpoint, &(struct error){0});
    if (!loaded)
        catalogue_discard(&scene->catalogue, stored);
    if (loaded && checkpoint->state && !scene->forged)
        CHECK(memcmp(checkpoint->state, &tokens.ids[match.usable - 1], sizeof(int32_t)) == 0);
    for (int i = 0; loaded && i < checkpoint->page_count; i++)
        CHECK(memcmp(checkpoint->pages[i]->data, &tokens.ids[i * PAGE_TOKENS], sizeof(int32_t)) == 0);
    tree_close(tree);
    return loaded ? match.usable : 0;
}

static int is_file(const struct dirent *item)
{
    return item->d_name[0] != '.';
}

/* Empty if there are no files. */
static struct path file_at(const struct scene *scene, size_t number)
{
    struct dirent **items;
    const int count = scandir(scene->folder.path, &items, is_file, alphasort);
    CHECK(count >= 0);
    struct path path = {""};
    if (count)
        path = path_format("%s/%s", scene->folder.path, items[number % (size_t)count]->d_name);
    for (int i = 0; i < count; i++)
        free(items[i]);
    free(items);
    return path;
}

static void overwrite(const char *path, int flags, size_t offset, struct gguf_string bytes)
{
    const int descriptor = open(path, O_WRONLY | flags);
    CHECK(descriptor >= 0 && disk_write(descriptor, path, bytes.data, bytes.length, offset, &(struct error){0}));
    close(descriptor);
}

static void forge_name(const struct scene *scene, const char *path, const struct buffer *file)
{
    struct entry entry = {ENTRY_CHECKPOINT, .origin.version = ENTRY_VERSION};
    if (file->length < TOKENS_AT)
        return;
    memcpy(&entry.origin.model, file->data + MODEL_AT, sizeof entry.origin.model);
    memcpy(&entry.origin.owner, file->data + OWNER_AT, sizeof entry.origin.owner);
    memcpy(&entry.origin.page_bytes, file->data + PAGE_BYTES_AT, sizeof entry.origin.page_bytes);
    memcpy(&entry.count, file->data + COUNT_AT, sizeof entry.count);
    memcpy(&entry.payload_bytes, file->data + PAYLOAD_AT, sizeof entry.payload_bytes);
    entry.tokens = (const int32_t *)(file->data + TOKENS_AT);
    if (entry.count <= (file->length - TOKENS_AT) / sizeof(int32_t))
        CHECK(rename(path, path_format("%s/%s", scene->folder.path, entry_name(&entry).text).text) == 0);
}

static void damage(struct scene *scene, int verb, size_t number, size_t argument, struct gguf_string bytes)
{
    const struct path path = file_at(scene, number);
    struct buffer file = {0};
    if (!*path.text)
        return;
    CHECK(file_read_all(verb == 'c' ? file_at(scene, argument).text : path.text, &file, &(struct error){0}));
    argument %= 2 * KIB;
    scene->newer |= verb == 'w' && argument < VERSION_AT + sizeof(uint32_t) && argument + bytes.length > VERSION_AT;
    scene->forged |= verb == 'n';
    if (verb == 'w')
        overwrite(path.text, 0, argument, bytes);
    else if (verb == 'c')
        overwrite(path.text, O_TRUNC, 0, text_in(&file));
    else if (verb == 'n')
        forge_name(scene, path.text, &file);
    else
        CHECK((verb == 't' ? truncate(path.text, (off_t)argument) : unlink(path.text)) == 0);
    buffer_free(&file);
}

/* A failed load deletes what it found damaged: a checkpoint, or some of its pages. */
static void check_healing(struct scene *scene)
{
    for (int round = 0; round < MOST_STEPS; round++) {
        store(scene, scene->last_stored);
        if (load(scene, scene->last_stored) == scene->last_stored.count)
            return;
    }
    fail("a conversation of %zu tokens cannot be saved again", scene->last_stored.count);
}

static bool name_by_samples(void *context, struct fingerprint *name, struct error *err)
{
    (void)context, (void)err;
    *name = model;
    return true;
}

static bool name_wholly(void *context, double seconds, struct fingerprint *name, struct error *err)
{
    (void)seconds;
    return name_by_samples(context, name, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gguf_string steps = {(const char *)data, size};
    const struct path path = scratch_path("cache");
    const size_t state_bytes = has_letter(take_until(&steps, "\n"), 'r') ? sizeof(int32_t) : 0;
    struct scene scene = {.folder = {path.text, LIMIT, state_bytes, .page_bytes = sizeof(int32_t)}};
    scene.catalogue = (struct catalogue){.folder = &scene.folder, .names = {name_wholly, name_by_samples, NULL}};
    CHECK(folder_prepare(&scene.folder, &(struct error){0}));
    for (int i = 0; i < MOST_STEPS && steps.length; i++) {
        struct gguf_string line = take_until(&steps, "\n");
        const int verb = take_byte(&line);
        const size_t first = (size_t)take_number(&line), second = (size_t)take_number(&line);
        if (verb == 's')
            store(&scene, conversation(first, second));
        else if (verb == 'l')
            load(&scene, conversation(first, second));
        else if (verb && strchr("wtcdn", verb))
            damage(&scene, verb, first, second, line);
    }
    if (scene.last_stored.count && !scene.newer)
        check_healing(&scene);
    catalogue_free(&scene.catalogue);
    scene.folder.limit = 0;
    CHECK(folder_prepare(&scene.folder, &(struct error){0}));
    for (struct path empty; *(empty = file_at(&scene, 0)).text; unlink(empty.text)) {
        size_t bytes;
        CHECK(disk_has_file(empty.text, &bytes) && bytes == 0);
    }
    return 0;
}
