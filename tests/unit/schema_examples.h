/* Schemas through the compiler and the matcher. Here ' stands for a quote, and in a text ` precedes the byte that must
 * be refused. test_constraints.py checks sampled replies with a validator. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/numbers.h"
#include "chat/constraint/matcher.h"
#include "chat/constraint/schema.h"

#define WALKS 20
#define WALK_BYTES 200

struct example {
    const char *schema;
    const char *texts[16]; /* each is complete, or has a refused byte, or ends in ` if it may not end there */
};

static uint8_t unquote(char c)
{
    return c == '\'' ? '"' : (uint8_t)c;
}

static const struct rule *compile(struct grammar *grammar, const char *source, enum schema_use use, const char *lenient)
{
    char *text = strdup(source);
    for (char *at = text; *at; at++)
        *at = (char)unquote(*at);
    json_t *schema = json_loads(text, JSON_DECODE_ANY, NULL);
    if (!schema)
        fail_msg("not JSON: %s", text);
    const struct rule *rule = schema_compile(grammar, schema, use, lenient);
    json_decref(schema);
    free(text);
    return grammar_finish(grammar) ? rule : NULL;
}

static void check_text(struct matcher *matcher, const char *schema, const char *text)
{
    matcher_reset(matcher);
    const char *at = text;
    for (; *at && *at != '`'; at++) {
        if (!matcher_push(matcher, unquote(*at)))
            fail_msg("%s refuses byte %td of %s", schema, at - text, text);
        matcher_commit(matcher);
    }
    const bool right = !*at ? matcher_is_complete(matcher)
                            : !(at[1] ? matcher_push(matcher, unquote(at[1])) : matcher_is_complete(matcher));
    if (!right)
        fail_msg("%s is wrong about %s", schema, text);
}

static bool push_any(struct matcher *matcher, unsigned *seed)
{
    const int first = rand_r(seed), stride = rand_r(seed) % 128 * 2 + 1;
    for (int i = 0; i < 256; i++)
        if (matcher_push(matcher, (uint8_t)(first % 256 + i * stride)))
            return true;
    return false;
}

static void check_no_dead_end(struct matcher *matcher, const char *schema)
{
    for (unsigned walk = 0, seed = 1; walk < WALKS; walk++) {
        matcher_reset(matcher);
        int length = 0;
        for (; length < WALK_BYTES && push_any(matcher, &seed); length++)
            matcher_commit(matcher);
        if (length < WALK_BYTES && !matcher_is_complete(matcher))
            fail_msg("%s has a dead end after %d bytes", schema, length);
    }
}

static void check_examples(const struct example *examples, size_t count, enum schema_use use, const char *lenient)
{
    for (const struct example *e = examples; e < examples + count; e++) {
        struct grammar grammar = {0};
        struct error err;
        const struct rule *rule = compile(&grammar, e->schema, use, lenient);
        if (!rule)
            fail_msg("%s: %s", e->schema, grammar.region.failure.message);
        struct matcher *matcher = matcher_create(rule, &err);
        for (const char *const *text = e->texts; *text; text++)
            check_text(matcher, e->schema, *text);
        check_no_dead_end(matcher, e->schema);
        matcher_destroy(matcher);
        region_free(&grammar.region);
    }
}

#define CHECK(examples) check_examples(examples, COUNT_OF(examples), SCHEMA_ANSWER, NULL)

static void check_refusal(const char *schema, const char *message)
{
    struct grammar grammar = {0};
    if (compile(&grammar, schema, SCHEMA_ANSWER, NULL) || !strstr(grammar.region.failure.message, message))
        fail_msg("%.200s gave \"%s\"", schema, grammar.region.failure.message);
    assert_int_equal(grammar.region.failure.code, ERROR_USAGE);
    region_free(&grammar.region);
}
