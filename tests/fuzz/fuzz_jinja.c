/* The input is a template. It must give the same text twice, valid UTF-8 if it is that itself, in which whatever came
 * from a variable is still marked as quoted. */
#include <string.h>

#include "chat/jinja/jinja.h"
#include "chat/jinja/parser.h"
#include "support.h"

/* Only the variables have it. A template could make one only by writing it, or its number. */
#define SNOWMAN "☃"
#define SNOWMAN_NUMBER "2603"

static const char variables_text[] =
    "{\"text\": \" \\u2003Héllo, ☃ wörld-wide 🙂 it's\\n\\nme\\u0085 \", \"odd\": "
    "\"\\\"\\\\\\u0000\\b\\u001f☃ßİǆ<&>'\","
    " \"numbers\": [3, -1, 2, 10, 9223372036854775807], \"reals\": [0.1, 1.0, -0.0, 1e16, 5e-324, 1.7e308],"
    " \"schema\": {\"type\": \"array\", \"items\": {\"type\": \"string\"}, \"☃\": null, \"a\": [], \"é\": {}},"
    " \"people\": [{\"name\": \"bo☃\", \"age\": 7, \"pet\": {\"kind\": \"cat\"}}, {\"name\": \"Al\", \"age\": 9}],"
    " \"messages\": [{\"role\": \"system\", \"content\": \"☃\"}, {\"role\": \"user\", \"content\": \" Hi ☃ \"},"
    " {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\":"
    " {\"a\": \"☃\"}}}]}], \"add_generation_prompt\": true}";

/* A rendering starts with all but a small part of its allowance spent, so that an endless template costs little, and
 * work that the interpreter does not charge for stands out as a timeout. */
WRAP(jinja_parse);

struct node *wrapped_jinja_parse(struct run *run, struct text source)
{
    run->steps += JINJA_MAX_STEPS - JINJA_MAX_STEPS / 1000;
    run->memory += JINJA_MAX_MEMORY - JINJA_MAX_MEMORY / 256;
    return real_jinja_parse(run, source);
}

static bool mentions(struct gguf_string source, const char *text)
{
    return memmem(source.data, source.length, text, strlen(text)) != NULL;
}

static void check_output(struct gguf_string source, const struct jinja_output *output)
{
    CHECK(output->text[output->length] == '\0');
    if (!is_utf8(source))
        return;
    CHECK(is_utf8((struct gguf_string){output->text, output->length}));
    if (mentions(source, SNOWMAN) || mentions(source, SNOWMAN_NUMBER))
        return;
    for (const char *at = output->text, *end = at + output->length;
         (at = memmem(at, (size_t)(end - at), SNOWMAN, strlen(SNOWMAN))); at++)
        CHECK(!memchr(output->quoted + (at - output->text), false, strlen(SNOWMAN)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_t *variables;
    if (!variables)
        variables = json_loads(variables_text, JSON_ALLOW_NUL, NULL);
    CHECK(variables);
    const struct gguf_string source = {(const char *)data, size};
    const struct jinja_input input = {source.data, source.length, variables, NULL};
    struct jinja_output output, again;
    struct error err = {0};
    if (!jinja_render(&input, &output, &err)) {
        check_refusal(&err);
        CHECK(strncmp(err.message, "line ", strlen("line ")) == 0);
        return 0;
    }
    check_output(source, &output);
    if (!mentions(source, "strftime_now")) {
        CHECK(jinja_render(&input, &again, &err) && again.length == output.length);
        CHECK(!memcmp(again.text, output.text, output.length) && !memcmp(again.quoted, output.quoted, output.length));
        jinja_output_free(&again);
    }
    jinja_output_free(&output);
    return 0;
}
