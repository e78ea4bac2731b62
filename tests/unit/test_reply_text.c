#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "serving/reply_text.h"

#define BAD "\xEF\xBF\xBD"

/* `tokens` and `expected` are the pieces that go in and come out, each ended by |. A piece that begins with < is
 * a control token. A stop shows as $. */
static void check(struct option_list stops, const char *tokens, const char *expected)
{
    struct reply_text reply = {.stops = &stops};
    struct buffer got = {0};
    struct error err;
    while (*tokens && !reply.stopped) {
        const size_t length = strcspn(tokens, "|");
        assert_true((*tokens == '<' ? reply_text_add_markup : reply_text_add)(&reply, tokens, length,
                                                                              !tokens[length + 1], &err));
        buffer_append(&got, reply.text.data, reply.ready);
        buffer_append_text(&got, reply.stopped ? "$" : "|");
        tokens += length + 1;
    }
    assert_string_equal(got.data, expected);
    buffer_free(&got);
    reply_text_free(&reply);
}

static void characters_wait_until_they_are_whole(void **state)
{
    (void)state;
    const struct option_list none = {0};
    check(none, "a\xF0|\x9F|\x98|\x80z|", "a|||😀z|");
    check(none, "|\xE4\xB8|\xAD\xC3|\xA9|", "||中|é|");
    check(none, "a|\xE4\xB8|", "a|" BAD "|");
}

/* The replacements are those of the Unicode Standard's "maximal subparts". */
static void invalid_bytes_are_replaced(void **state)
{
    (void)state;
    const struct option_list none = {0};
    check(none, "\x80|\xFF|\xC0\xAF|z|", BAD "|" BAD "|" BAD BAD "|z|");
    check(none, "\xE4\xB8|z|", "|" BAD "z|");
    check(none, "\xE4|\xC3\xA9|", "|" BAD "é|");
    check(none, "\xE0\x9F\xBF|\xED\xA0\x80|", BAD BAD BAD "|" BAD BAD BAD "|");
    check(none, "\xF0\x8F|\xF4\x90|\xF4\x8F\xBF\xBF|", BAD BAD "|" BAD BAD "|\xF4\x8F\xBF\xBF|");
}

static void no_part_of_a_stop_string_leaks(void **state)
{
    (void)state;
    check((struct option_list){{"END"}, 1}, "one E|N|D two|three|", "one ||$");
    check((struct option_list){{"aab"}, 1}, "a|a|a|b|", "||a|$");
    check((struct option_list){{"abac"}, 1}, "ab|ab|aa|bab|ac|", "|ab|aba|ab|$");
    check((struct option_list){{"cd", "bcde"}, 2}, "abcdef|", "a$");
    check((struct option_list){{"中文"}, 1}, "x\xE4\xB8|\xAD\xE6|\x96\x87|", "x||$");
}

static void a_false_start_is_released(void **state)
{
    (void)state;
    check((struct option_list){{"END"}, 1}, "EN|d|E|x|", "|ENd||Ex|");
    check((struct option_list){{"END"}, 1}, "the |E|N|", "the ||EN|");
    check((struct option_list){{""}, 1}, "a|b|", "a|b|");
}

static void a_stop_string_may_contain_control_tokens(void **state)
{
    (void)state;
    check((struct option_list){{"<sep>"}, 1}, "a + b|<sep>|c|", "a + b|$");
    check((struct option_list){{"<sep>"}, 1}, "<sep>|", "$");
    check((struct option_list){{"\n<sep>x"}, 1}, "a\n|<sep>|xy|", "a||$");
    check((struct option_list){{"\n<sep>x"}, 1}, "a\n|<sep>|\n|<other>|<sep>|x|", "a||\n|||$");
    check((struct option_list){{"<sep><sep>x"}, 1}, "a|<sep>|<sep>|<sep>|x|", "a||||$");
    check((struct option_list){{"a<sep>b"}, 1}, "a|<sep>|c|a|<sep>|", "||ac||a|");
}

static void other_stop_strings_do_not_see_a_control_token(void **state)
{
    (void)state;
    check((struct option_list){{"sep", "<"}, 2}, "a|<sep>|b|", "a||b|");
    check((struct option_list){{"ab", "x<sep>"}, 2}, "ca|<sep>|b|", "c||$");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(characters_wait_until_they_are_whole),
        cmocka_unit_test(invalid_bytes_are_replaced),
        cmocka_unit_test(no_part_of_a_stop_string_leaks),
        cmocka_unit_test(a_false_start_is_released),
        cmocka_unit_test(a_stop_string_may_contain_control_tokens),
        cmocka_unit_test(other_stop_strings_do_not_see_a_control_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
