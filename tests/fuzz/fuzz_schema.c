/* The input is a line of settings, a schema, an empty line, and the text that a model would like to write. Where a
 * byte is refused it writes the next that fits. There must always be one, and the end must be valid under the schema.
 *
 * The settings are letters: j or x for a tool's arguments as JSON or as XML, and l for a tool that is not strict. */
#include <string.h>

#include "base/numbers.h"
#include "chat/calls/call.h"
#include "chat/constraint/matcher.h"
#include "chat/constraint/schema.h"
#include "support.h"
#include "validator.h"

#define MOST_WISHED_BYTES 300
#define MOST_CLOSING_BYTES 200

/* The first byte that the matcher takes, among the favourites and then from `first` round; or -1. */
static int push_any(struct matcher *matcher, const char *favourites, unsigned first)
{
    for (; *favourites; favourites++)
        if (matcher_push(matcher, (uint8_t)*favourites))
            return (uint8_t)*favourites;
    for (unsigned i = 0; i < 256; i++)
        if (matcher_push(matcher, (uint8_t)(first + i)))
            return (uint8_t)(first + i);
    return -1;
}

/* Each byte is taken back and pushed again, as the sampler does. Returns whether the text is complete. */
static bool write_text(struct matcher *matcher, struct gguf_string wish, struct buffer *text)
{
    const size_t wished = MIN(wish.length, MOST_WISHED_BYTES);
    for (size_t i = 0; i < wished + MOST_CLOSING_BYTES; i++) {
        const bool complete = matcher_is_complete(matcher);
        if (i >= wished && complete)
            return true;
        const int byte = i < wished ? push_any(matcher, "", (uint8_t)wish.data[i])
                                    : push_any(matcher, "\"]}:,", '0' + (unsigned)(i * i % 75));
        if (byte < 0 && !complete)
            fail("a dead end after: %s", text_in(text).data);
        if (byte < 0)
            return true;
        matcher_pop(matcher, 1);
        CHECK(matcher_is_complete(matcher) == complete);
        CHECK(matcher_push(matcher, (uint8_t)byte));
        matcher_commit(matcher);
        buffer_append(text, &(char){(char)byte}, 1);
    }
    return false;
}

/* The reader of calls must see the end where the grammar does. It types values by rules of its own. */
static void check_xml(json_t *schema, struct gguf_string text)
{
    static const char opening[] = FUNCTION_OPEN "f>\n", closing[] = "</function>\n</tool_call>";
    struct conversation conversation = {0};
    conversation_add_tool(&conversation, "f", NULL, schema, true);
    struct call call = {.conversation = &conversation, .exact = true};
    call_read(&call, opening, strlen(opening));
    call_read(&call, text.data, text.length);
    call_read(&call, closing, strlen(closing));
    CHECK(call.status == CALL_COMPLETE);
    call_free(&call);
    conversation_free(&conversation);
}

static void check_json(const json_t *schema, struct gguf_string text, bool is_strict)
{
    json_error_t problem;
    json_t *value =
        json_loadb(text.data, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        fail("no JSON (%s): %s", problem.text, text.data);
    if (is_strict && validator_refuses(schema, value))
        fail("not valid: %s", text.data);
    json_decref(value);
}

static void check_rule(const struct rule *rule, json_t *schema, enum schema_use use, bool is_strict,
                       struct gguf_string wish)
{
    struct matcher *matcher = matcher_create(rule, &(struct error){0});
    struct buffer text = {0};
    CHECK(matcher);
    if (write_text(matcher, wish, &text)) {
        CHECK(is_utf8(text_in(&text)));
        if (use == SCHEMA_XML_ARGUMENTS)
            check_xml(schema, text_in(&text));
        else
            check_json(schema, text_in(&text), is_strict);
    }
    buffer_free(&text);
    matcher_destroy(matcher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gguf_string wish = {(const char *)data, size};
    const struct gguf_string settings = take_until(&wish, "\n"), source = take_until(&wish, "\n\n");
    const enum schema_use use = has_letter(settings, 'x')   ? SCHEMA_XML_ARGUMENTS
                                : has_letter(settings, 'j') ? SCHEMA_JSON_ARGUMENTS
                                                            : SCHEMA_ANSWER;
    const bool is_strict = !has_letter(settings, 'l');
    json_t *schema = json_loadb(source.data, source.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!schema)
        return 0;

    /* As in fuzz_jinja.c, most of the allowance is spent from the start. */
    struct grammar grammar = {.region = {.steps = REGION_MAX_STEPS - REGION_MAX_STEPS / 100}};
    const struct rule *rule = schema_compile(&grammar, schema, use, is_strict ? NULL : "f");
    if (!grammar_finish(&grammar))
        check_refusal(&grammar.region.failure);
    else if (rule->depth < IMPOSSIBLE)
        check_rule(rule, schema, use, is_strict, wish);
    region_free(&grammar.region);
    json_decref(schema);
    return 0;
}
