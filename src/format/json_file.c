#include "format/json_file.h"

#include "base/disk.h"
#include "base/text_file.h"

json_t *json_file_read(const char *folder, const char *name, bool required, struct error *err)
{
    const struct path path = path_format("%s/%s", folder, name);
    if (!disk_has_file(path.text, NULL)) {
        json_t *empty = required ? NULL : json_object();
        if (required)
            error_record(err, ERROR_BAD_MODEL, "%s has no %s; give the folder of a whole Hugging Face checkpoint",
                         folder, name);
        else if (!empty)
            (void)error_no_memory(err, name);
        return empty;
    }
    struct buffer text = {0};
    if (!file_read_text(path.text, &text, err)) {
        buffer_free(&text);
        return NULL;
    }
    /* Python writes 10^30 for "no limit", which fits no integer. */
    json_error_t cause;
    json_t *json = json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &cause);
    buffer_free(&text);
    if (json_is_object(json))
        return json;
    error_record(err, ERROR_BAD_MODEL, "%s is not a JSON object (line %d: %s); download it again", path.text,
                 json ? 1 : cause.line, json ? "an array" : cause.text);
    json_decref(json);
    return NULL;
}

const char *json_member_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

bool json_whole_number(const json_t *json, size_t limit, size_t *out)
{
    const double number = json_number_value(json);
    if (!json_is_number(json) || number < 0 || number > (double)limit || number != (double)(size_t)number)
        return false;
    *out = (size_t)number;
    return true;
}
