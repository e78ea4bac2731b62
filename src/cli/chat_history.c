#include "cli/chat_history.h"

#include <stdio.h>
#include <string.h>

#include "base/file_probe.h"
#include "base/log.h"

#define MOST_MESSAGES 1000
#define FIRST_LINE "_HiStOrY_V2_\n"

static struct path path_for(const char *option)
{
    if (strcmp(option, "auto") == 0)
        return path_of_own_file("XDG_STATE_HOME", ".local/state", "history");
    return path_format("%s", strcmp(option, "off") == 0 ? "" : option);
}

static bool load(struct chat_history *kept, struct error *err)
{
    const char *path = kept->file.text;
    size_t bytes;
    if (!probe_exists(path) || (disk_has_file(path, &bytes) && bytes == 0))
        return true;
    if (!probe_begins_with(path, FIRST_LINE))
        return error_set(err, ERROR_USAGE, "%s is not a chat history, so it is left alone", path);
    HistEvent event;
    history(kept->messages, &event, H_CLEAR);
    return history(kept->messages, &event, H_LOAD, path) >= 0 || error_set(err, ERROR_IO, "cannot read %s", path);
}

static bool write_messages(History *messages, const struct new_file *file, struct error *err)
{
    FILE *stream = new_file_open_stream(file);
    if (!stream)
        return disk_write_failed(file->path, err);
    const bool written = history(messages, &(HistEvent){0}, H_SAVE_FP, stream) >= 0 && !ferror(stream);
    return (fclose(stream) == 0 && written) || disk_write_failed(file->path, err);
}

/* The old file is replaced only by a complete one, so a full disk loses none of its messages. */
static bool save(const struct chat_history *kept, struct error *err)
{
    const struct path path = path_resolve(kept->file.text);
    if (probe_exists(path.text) && !probe_is_writable(path.text))
        return disk_write_failed(path.text, err);
    struct new_file file;
    if (!disk_make_parents(path.text, err) || !new_file_create(&file, path.text, err))
        return false;
    return new_file_finish(&file, new_file_make_private(&file, err) && write_messages(kept->messages, &file, err), err);
}

static void give_up_file(struct chat_history *kept, const struct error *cause)
{
    log_warning("%s; choose another --history to keep this chat's messages", cause->message);
    kept->file = (struct path){""};
}

static void load_or_give_up(struct chat_history *kept)
{
    struct error err;
    if (*kept->file.text && !load(kept, &err))
        give_up_file(kept, &err);
}

bool chat_history_open(struct chat_history *kept, const char *option)
{
    *kept = (struct chat_history){history_init(), path_for(option)};
    if (!kept->messages)
        return false;
    HistEvent event;
    history(kept->messages, &event, H_SETSIZE, MOST_MESSAGES);
    history(kept->messages, &event, H_SETUNIQUE, 1);
    load_or_give_up(kept);
    return true;
}

void chat_history_close(struct chat_history *kept)
{
    if (kept->messages)
        history_end(kept->messages);
}

/* Reads the file again first, to keep what other chats have added. */
void chat_history_add(struct chat_history *kept, const char *message)
{
    load_or_give_up(kept);
    history(kept->messages, &(HistEvent){0}, H_ENTER, message);
    struct error err;
    if (*kept->file.text && !save(kept, &err))
        give_up_file(kept, &err);
}
