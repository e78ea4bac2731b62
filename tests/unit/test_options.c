#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/numbers.h"
#include "options/options.h"

#define GROUPS (OPTIONS_RUN | OPTIONS_LOADING | OPTIONS_REPLY | OPTIONS_GENERAL)

static struct options options;
static struct error err;

#define PARSE(...) parse((char *[]){__VA_ARGS__, NULL})

static bool parse(char **arguments)
{
    int count = 0;
    while (arguments[count])
        count++;
    options_init(&options);
    return options_read_environment(&options, GROUPS, &err) &&
           options_read_arguments(&options, GROUPS, count, arguments, &err);
}

static void assert_refused(bool accepted, const char *phrase)
{
    assert_false(accepted);
    assert_int_equal(err.code, ERROR_USAGE);
    if (!strstr(err.message, phrase))
        fail_msg("'%s' lacks '%s'", err.message, phrase);
}

static void the_table_is_consistent(void **state)
{
    (void)state;
    for (const struct option_row *row = option_table; row->name; row++) {
        assert_ptr_equal(option_find(row->group, row->name), row);
        assert_int_equal(row->kind == OPTION_SWITCH, row->value == NULL);
        assert_true(!row->required || row->kind == OPTION_NAME);
        assert_true(!row->initial || option_parse(row, row->name, row->initial, &options, &err));
    }
}

static void defaults_leave_the_choice_open(void **state)
{
    (void)state;
    options_init(&options);
    const int automatic[] = {options.engine.threads,   options.engine.context,      options.engine.prefill,
                             options.reply.max_tokens, options.engine.expert_cache, options.reply.sampling.top_k};
    for (size_t i = 0; i < COUNT_OF(automatic); i++)
        assert_int_equal(automatic[i], OPTION_AUTO);
    assert_true(isnan(options.reply.sampling.temperature));
    assert_true(!options.engine.vram.count && !options.engine.devices.count && !options.engine.layer_split.count &&
                options.engine.link_limit == 0 && !options.engine.cpu_tier && !options.engine.exact);
    assert_refused(options_check_required(&options, GROUPS, &err), "--model");
}

static void every_spelling_is_read(void **state)
{
    (void)state;
    assert_true(PARSE("-m", "a=b.gguf", "--ctx=4096", "--expert-cache", "0", "--exact", "--link-limit", "6.5", "-p",
                      "--ctx", "--devices", "cuda:3", "--stop", "a", "--stop=b=c", "--presence-penalty", "-1", "--seed",
                      "9007199254740993", "operand"));
    assert_string_equal(options.engine.model, "a=b.gguf");
    assert_string_equal(options.prompt, "--ctx");
    assert_string_equal(options.operand, "operand");
    assert_true(options.engine.context == 4096 && options.engine.expert_cache == 0 && options.engine.exact &&
                options.engine.devices.items[0] == 3);
    assert_true(options.engine.link_limit == 6.5 && options.reply.sampling.presence_penalty == -1);
    assert_int_equal(options.reply.sampling.seed, 9007199254740993);
    assert_int_equal(options.reply.stops.count, 2);
    assert_string_equal(options.reply.stops.items[1], "b=c");
    assert_true(PARSE("--devices=cpu") && options.engine.devices.items[0] == DEVICE_CPU);
    assert_true(PARSE("--devices=cuda") && options.engine.devices.items[0] == 0);
    assert_true(PARSE("--prefill", "64", "--prefill", "auto") && options.engine.prefill == OPTION_AUTO);
}

static void sizes_have_binary_units(void **state)
{
    (void)state;
    static const struct {
        char *text;
        size_t bytes;
    } cases[] = {{"12G", 12 * GIB},   {"12GiB", 12 * GIB},  {"12gb", 12 * GIB},
                 {"512M", 512 * MIB}, {"1.5G", 1536 * MIB}, {"1048576", MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(PARSE("--vram", cases[i].text));
        assert_int_equal(options.engine.vram.items[0], cases[i].bytes);
    }
}

static void malformed_values_name_their_flag(void **state)
{
    (void)state;
    static char *const cases[][2] = {
        {"--vram", "12"},
        {"--vram", "G"},
        {"--vram", "-1G"},
        {"--vram", "12X"},
        {"--vram", "1e30G"},
        {"--vram", "0x10G"},
        {"--vram", "12G,8"},
        {"--ctx", "0"},
        {"--ctx", "-1"},
        {"--ctx", "4k"},
        {"--ctx", ""},
        {"--ctx", "4294967297"},
        {"--threads", "1.5"},
        {"--temp", "nan"},
        {"--temp", "-0.1"},
        {"--temp", "1 "},
        {"--top-p", "1.01"},
        {"--top-k", "auto"},
        {"--kv", "q5_0"},
        {"--kv", "f1"},
        {"--devices", "gpu"},
        {"--devices", "cuda:"},
        {"--devices", "cuda:-2"},
        {"--devices", "cuda:0,,cpu"},
        {"--cpu-tier", "sse"},
        {"-m", ""},
        {"--seed", "99999999999999999999"},
        {"--ctx", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(PARSE(cases[i][0], cases[i][1]), cases[i][0]);
    assert_refused(PARSE("one", "two"), "'two'");
}

static void unknown_flags_get_a_suggestion(void **state)
{
    (void)state;
    assert_refused(PARSE("--therads", "2"), "did you mean --threads?");
    assert_refused(PARSE("--temperature=1"), "did you mean --temp?");
    assert_refused(PARSE("--top_k"), "did you mean --top-k?");
    assert_refused(PARSE("-ctx"), "did you mean --ctx?");
    assert_refused(PARSE("--port", "1"), "--port does not apply");
    assert_refused(PARSE("--frobnicate"), "unknown option --frobnicate");
    assert_null(strstr(err.message, "did you mean"));
}

static void flags_override_the_environment(void **state)
{
    (void)state;
    setenv("STRATA_ARENA_MMAP", "1", 1);
    setenv("STRATA_CPU_TIER", "avx2", 1);
    assert_true(PARSE("-q") && options.engine.mmap_experts);
    assert_string_equal(options.engine.cpu_tier, "avx2");
    assert_true(PARSE("--mmap-experts=0", "--cpu-tier", "reference") && !options.engine.mmap_experts);
    assert_string_equal(options.engine.cpu_tier, "reference");
    setenv("STRATA_ARENA_MMAP", "maybe", 1);
    assert_refused(PARSE("-q"), "STRATA_ARENA_MMAP");
    setenv("STRATA_ARENA_MMAP", "", 1);
    unsetenv("STRATA_CPU_TIER");
    assert_true(PARSE("-q") && !options.engine.mmap_experts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_is_consistent),          cmocka_unit_test(defaults_leave_the_choice_open),
        cmocka_unit_test(every_spelling_is_read),           cmocka_unit_test(sizes_have_binary_units),
        cmocka_unit_test(malformed_values_name_their_flag), cmocka_unit_test(unknown_flags_get_a_suggestion),
        cmocka_unit_test(flags_override_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
