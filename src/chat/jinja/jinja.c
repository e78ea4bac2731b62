#include "chat/jinja/jinja.h"

#include <stdlib.h>
#include <string.h>

#include "chat/jinja/evaluate.h"
#include "chat/jinja/parser.h"
#include "chat/jinja/print.h"

static bool is_markup(const json_t *markup, const json_t *string)
{
    for (size_t i = 0; i < json_array_size(markup); i++)
        if (json_array_get(markup, i) == string)
            return true;
    return false;
}

static struct value import(struct run *run, json_t *json, const json_t *markup);

static struct value import_container(struct run *run, json_t *json, const json_t *markup)
{
    const struct value container = jinja_container(run, json_is_array(json) ? VALUE_LIST : VALUE_DICT);
    jinja_enter(run);
    for (size_t i = 0; i < json_array_size(json); i++)
        jinja_push(run, &container.items->values, import(run, json_array_get(json, i), markup));
    for (void *member = json_object_iter(json); member; member = json_object_iter_next(json, member)) {
        const struct text key = {.data = json_object_iter_key(member), .length = json_object_iter_key_len(member)};
        jinja_push(run, &container.items->keys, string_value(jinja_quote(run, key)));
        jinja_push(run, &container.items->values, import(run, json_object_iter_value(member), markup));
    }
    jinja_leave(run);
    return container;
}

static struct value import_joined(struct run *run, json_t *parts, const json_t *markup)
{
    const struct print_style style = {.json = true, .item_separator = text_of(", "), .key_separator = text_of(": ")};
    struct builder joined = {.run = run};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i);
        const struct value value = import(run, part, markup);
        jinja_write(&joined, json_is_string(part) ? jinja_to_text(run, value) : jinja_print(run, value, &style));
    }
    return string_value(jinja_built(&joined));
}

static struct value import(struct run *run, json_t *json, const json_t *markup)
{
    if (is_markup(markup, json_array_get(json, 0)))
        return import_joined(run, json, markup);
    if (json_is_string(json)) {
        const struct text text = {.data = json_string_value(json), .length = json_string_length(json)};
        return string_value(is_markup(markup, json) ? text : jinja_quote(run, text));
    }
    if (json_is_integer(json))
        return integer_value(json_integer_value(json));
    if (json_is_real(json))
        return real_value(json_real_value(json));
    if (json_is_boolean(json))
        return bool_value(json_is_true(json));
    return json_is_null(json) ? none_value() : import_container(run, json, markup);
}

static bool copy_output(struct text text, struct jinja_output *output, struct error *err)
{
    *output = (struct jinja_output){calloc(text.length + 1, 1), calloc(text.length + 1, sizeof(bool)), text.length};
    if (!output->text || !output->quoted) {
        jinja_output_free(output);
        return error_no_memory(err, "the rendered template");
    }
    memcpy(output->text, text.data, text.length);
    if (text.quoted)
        memcpy(output->quoted, text.quoted, text.length * sizeof(bool));
    return true;
}

static bool render(struct run *run, const struct jinja_input *input, struct jinja_output *output)
{
    if (setjmp(run->escape))
        return false;
    run->blame = ERROR_USAGE;
    struct scope globals = {.variables = *import_container(run, input->variables, input->markup).items};
    run->blame = ERROR_BAD_MODEL;
    const struct node *body = jinja_parse(run, (struct text){.data = input->source, .length = input->length});
    run->blame = ERROR_USAGE;
    return copy_output(jinja_capture(run, &globals, body), output, run->err);
}

bool jinja_render(const struct jinja_input *input, struct jinja_output *output, struct error *err)
{
    struct run run = {.err = err, .line = 1};
    *output = (struct jinja_output){0};
    const bool ok = render(&run, input, output);
    jinja_release(&run);
    return ok;
}

void jinja_output_free(struct jinja_output *output)
{
    free(output->text);
    free(output->quoted);
    *output = (struct jinja_output){0};
}
