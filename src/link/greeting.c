#include "link/greeting.h"

#include <string.h>

#include "base/buffer.h"

void make_printable(char *text, size_t capacity)
{
    text[capacity - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

bool greeting_read(struct greeting *greeting, const void *bytes, size_t length)
{
    if (length != sizeof *greeting)
        return false;
    memcpy(greeting, bytes, length);
    make_printable(greeting->model_name, sizeof greeting->model_name);
    make_printable(greeting->terms.kv, sizeof greeting->terms.kv);
    return true;
}

static void name_model(struct buffer *text, const struct greeting *greeting)
{
    const uint8_t *hash = greeting->model;
    buffer_printf(text, "%s (%02x%02x%02x%02x)", greeting->model_name, hash[0], hash[1], hash[2], hash[3]);
}

static void compare_number(struct buffer *text, const char *option, int driver, int stage)
{
    if (stage && stage != driver)
        buffer_printf(text, "%s is %d on the driver and %d on the stage; ", option, driver, stage);
}

bool greetings_agree(const struct greeting *driver, const struct greeting *stage, struct error *err)
{
    struct buffer text = {0};
    if (memcmp(driver->model, stage->model, sizeof driver->model) != 0) {
        buffer_append_text(&text, "the model is ");
        name_model(&text, driver);
        buffer_append_text(&text, " on the driver and ");
        name_model(&text, stage);
        buffer_append_text(&text, " on the stage; ");
    }
    if (driver->first_layer != stage->first_layer || driver->end_layer != stage->end_layer)
        buffer_printf(&text, "the layers are %d,%d on the driver and %d,%d on the stage; ", driver->first_layer,
                      driver->end_layer, stage->first_layer, stage->end_layer);
    if (stage->terms.kv[0] && strcmp(driver->terms.kv, stage->terms.kv) != 0)
        buffer_printf(&text, "--kv is %s on the driver and %s on the stage; ", driver->terms.kv, stage->terms.kv);
    compare_number(&text, "--ctx", driver->terms.context, stage->terms.context);
    compare_number(&text, "--batch", driver->terms.sequences, stage->terms.sequences);
    compare_number(&text, "--spec", driver->terms.window, stage->terms.window);
    const bool agree = !text.length && !text.failed;
    if (!agree)
        error_record(err, ERROR_IO, "%sgive both the same", text.data ? text.data : "");
    buffer_free(&text);
    return agree;
}
