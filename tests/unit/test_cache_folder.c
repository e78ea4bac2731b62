/* The prefix cache on disk. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text_file.h"
#include "device/operations.h"
#include "serving/prefix_cache/catalogue.h"

/* Every later release must open these. */
#define OLD_CHECKPOINT_NAME "523ceafa2070307ce9f6f9796198f6ee.strata-checkpoint"
#define OLD_PAGE_NAME "1f5d7ca2d5c5e1092069b10946aa9f75.strata-page"
static const char old_checkpoint_file[] = "STRATAKV\1\0\0\0\1\0\0\0model of a test.\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                          "\3\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\7\0\0\0\x2c\1\0\0\x70\x11\1\0"
                                          "state\xb4\x2c\xf5\x42\xa5\xf6\xde\x6d";
static const char old_page_file[] = "STRATAKV\1\0\0\0\2\0\0\0model of a test.\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                    "\3\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0\7\0\0\0\x2c\1\0\0\x70\x11\1\0"
                                    "page\x02\xc4\x45\x63\x77\xb1\x0d\xf2";
#define CHECKPOINT_NAME "168ec037897e5f9c23a0cf9621f61b1f.strata-checkpoint"
#define PAGE_NAME "ec8495a875eb8e440c87d861c24c4441.strata-page"
static const char checkpoint_file[] = "STRATAKV\2\0\0\0\1\0\0\0model of a test.\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                      "\3\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0owner of a test.\4\0\0\0\0\0\0\0"
                                      "\7\0\0\0\54\1\0\0p\21\1\0"
                                      "state\xb4\x2c\xf5\x42\xa5\xf6\xde\x6d";
static const char page_file[] = "STRATAKV\2\0\0\0\2\0\0\0model of a test.\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                "\3\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0owner of a test.\4\0\0\0\0\0\0\0"
                                "\7\0\0\0\54\1\0\0p\21\1\0"
                                "page\x02\xc4\x45\x63\x77\xb1\x0d\xf2";
static int32_t three_tokens[] = {7, 300, 70000, 1};

static const struct folder usual = {".", GIB, .state_bytes = 5, .page_bytes = 4};
static struct fingerprint model;
static struct owner owner;
static struct path scratch;

static int enter_folder(void **state)
{
    (void)state;
    memcpy(model.bytes, "model of a test.", sizeof model.bytes);
    memcpy(owner.id.bytes, "owner of a test.", sizeof owner.id.bytes);
    owner.has_rivals = false;
    scratch = path_format("%s/strata-cache-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    return mkdtemp(scratch.text) ? chdir(scratch.text) : -1;
}

/* Counts the files that match, and deletes them if asked to. */
static size_t visit_files(const char *pattern, bool delete)
{
    glob_t found = {0};
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    for (size_t i = 0; delete &&i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static size_t count_files(const char *pattern)
{
    return visit_files(pattern, false);
}

static int leave_folder(void **state)
{
    (void)state;
    visit_files("*", true);
    return chdir("/") || rmdir(scratch.text);
}

static void put(const char *name, const char *bytes, size_t length)
{
    FILE *file = fopen(name, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}

static void put_both(void)
{
    put(CHECKPOINT_NAME, checkpoint_file, sizeof checkpoint_file - 1);
    put(PAGE_NAME, page_file, sizeof page_file - 1);
}

static void assert_file(const char *name, const char *bytes, size_t length)
{
    struct buffer contents = {0};
    struct error err;
    assert_true(file_read_all(name, &contents, &err));
    assert_int_equal(contents.length, length);
    assert_memory_equal(contents.data, bytes, length);
    buffer_free(&contents);
}

static bool store(const struct folder *folder, const int32_t *tokens, size_t length)
{
    struct error err;
    struct tree *tree = tree_open(GIB, folder->state_bytes, folder->page_bytes);
    struct checkpoint *checkpoint = tree_reserve(tree, (struct prefix){owner.id, tokens, length});
    if (checkpoint->state)
        memcpy(checkpoint->state, "state", 5);
    for (int i = 0; i < checkpoint->page_count; i++)
        memcpy(checkpoint->pages[i]->data, "page", 4);
    const bool ok = folder_store(folder, &model, checkpoint, &err);
    tree_close(tree);
    return ok;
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

static struct catalogue open_catalogue(const struct folder *folder)
{
    struct catalogue catalogue = {.folder = folder, .names = {name_wholly, name_by_samples, NULL}};
    catalogue_refresh(&catalogue);
    return catalogue;
}

/* Whether it can go on after these tokens. One more follows them. */
static bool loads_from(struct catalogue *catalogue, int32_t *tokens, size_t length)
{
    const struct folder *folder = catalogue->folder;
    struct error err;
    struct tree *tree = tree_open(GIB, folder->state_bytes, folder->page_bytes);
    struct checkpoint *checkpoint = tree_reserve(tree, (struct prefix){owner.id, tokens, length});
    struct match match = {{tokens, .count = length + 1}, .owner = owner};
    const struct entry *stored = catalogue_find(catalogue, &match);
    const bool ok = stored && match.usable == length && folder_load(folder, stored, checkpoint, &err);
    if (ok && checkpoint->state)
        assert_memory_equal(checkpoint->state, "state", 5);
    for (int i = 0; ok && i < checkpoint->page_count; i++)
        assert_memory_equal(checkpoint->pages[i]->data, "page", 4);
    tree_close(tree);
    return ok;
}

/* The same for a new process. */
static bool loads(const struct folder *folder, int32_t *tokens, size_t length)
{
    struct catalogue catalogue = open_catalogue(folder);
    const bool ok = loads_from(&catalogue, tokens, length);
    catalogue_free(&catalogue);
    return ok;
}

static void version_2_is_written_and_read_byte_for_byte(void **state)
{
    (void)state;
    assert_true(store(&usual, three_tokens, 3));
    assert_int_equal(count_files("*"), 2);
    assert_file(CHECKPOINT_NAME, checkpoint_file, sizeof checkpoint_file - 1);
    assert_file(PAGE_NAME, page_file, sizeof page_file - 1);
    put_both();
    assert_true(loads(&usual, three_tokens, 3));
    owner.id.bytes[0]++;
    assert_false(loads(&usual, three_tokens, 3));
}

static void version_1_is_read_once_it_has_been_checked(void **state)
{
    (void)state;
    put(OLD_CHECKPOINT_NAME, old_checkpoint_file, sizeof old_checkpoint_file - 1);
    put(OLD_PAGE_NAME, old_page_file, sizeof old_page_file - 1);
    for (int agrees = 0; agrees <= 1; agrees++) {
        struct catalogue catalogue = open_catalogue(&usual);
        const struct match match = {{three_tokens, .count = 4}, .owner = owner};
        struct entry page;
        assert_false(loads_from(&catalogue, three_tokens, 3));
        assert_true(catalogue_find_unchecked(&catalogue, match, &page));
        assert_string_equal(entry_name(&page).text, OLD_PAGE_NAME);
        catalogue_conclude_check(&catalogue, &page, agrees);
        assert_false(catalogue_find_unchecked(&catalogue, match, &page));
        assert_int_equal(loads_from(&catalogue, three_tokens, 3), agrees);
        owner.has_rivals = true;
        assert_false(loads_from(&catalogue, three_tokens, 3));
        owner.has_rivals = false;
        catalogue_free(&catalogue);
    }
    assert_int_equal(count_files("*"), 2);
}

static void assert_all_damage_is_noticed(const char *name, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char changed[128];
        memcpy(changed, bytes, length);
        changed[i] ^= 0x40;
        put_both();
        put(name, changed, length);
        assert_false(loads(&usual, three_tokens, 3));
        put_both();
        put(name, bytes, i);
        assert_false(loads(&usual, three_tokens, 3));
    }
}

static void no_changed_or_missing_byte_goes_unnoticed(void **state)
{
    (void)state;
    const int messages = dup(STDERR_FILENO);
    FILE *log = fopen("log", "w");
    assert_true(messages >= 0 && log && dup2(fileno(log), STDERR_FILENO) >= 0);
    assert_all_damage_is_noticed(CHECKPOINT_NAME, checkpoint_file, sizeof checkpoint_file - 1);
    assert_all_damage_is_noticed(PAGE_NAME, page_file, sizeof page_file - 1);
    assert_true(ftell(log) > 0 && dup2(messages, STDERR_FILENO) >= 0);
    fclose(log);
    close(messages);
}

static void entries_of_other_models_and_versions_are_left_alone(void **state)
{
    (void)state;
    put_both();
    model.bytes[0]++;
    assert_false(loads(&usual, three_tokens, 3));
    model.bytes[0]--;
    assert_true(loads(&usual, three_tokens, 3));

    char newer[sizeof checkpoint_file];
    memcpy(newer, checkpoint_file, sizeof newer);
    newer[8] = ENTRY_VERSION + 1;
    put(CHECKPOINT_NAME, newer, sizeof newer);
    assert_int_equal(entry_read_header(".", CHECKPOINT_NAME, &(struct entry){0}), ENTRY_NEWER);
    assert_false(loads(&usual, three_tokens, 3));
    assert_int_equal(count_files("*"), 2);
}

/* Conversations share their first page. Valid until the next call. */
static int32_t *conversation(int number)
{
    static int32_t ids[3 * PAGE_TOKENS];
    for (size_t i = PAGE_TOKENS; i < COUNT_OF(ids); i++)
        ids[i] = number;
    return ids;
}

static void the_longest_unused_go_first_and_shared_pages_stay(void **state)
{
    (void)state;
    const struct folder folder = {".", 8 * MIB, .state_bytes = MIB, .page_bytes = MIB};
    put("notes.strata-page", "mine", 4);
    put(PAGE_NAME ".123.partial", "left by a kill", 14);
    const int order[] = {1, 2, 3, 1, 4};
    for (size_t i = 0; i < COUNT_OF(order); i++)
        assert_true(store(&folder, conversation(order[i]), 200));
    for (int number = 1; number <= 4; number++)
        assert_int_equal(loads(&folder, conversation(number), 200), number != 2);
    assert_int_equal(count_files("[0-9a-f]*.strata-page"), 4);
    assert_int_equal(count_files("notes.*"), 1);
    assert_int_equal(count_files("*.partial"), 0);
}

static void short_conversations_push_out_nothing_that_is_worth_more(void **state)
{
    (void)state;
    static int32_t long_one[3501];
    int32_t short_one[21] = {0};
    for (size_t state_bytes = 0; state_bytes <= 5; state_bytes += 5) {
        for (int roomy = 0; roomy <= 1; roomy++) {
            const struct folder folder = {".", roomy ? GIB : 40 * KIB, state_bytes, .page_bytes = 4};
            const int count = roomy ? MAX_CHECKPOINTS + 20 : 270;
            assert_true(store(&folder, long_one, 3500));
            for (short_one[0] = 1; short_one[0] <= count; short_one[0]++)
                assert_true(store(&folder, short_one, 20));
            assert_true(loads(&folder, long_one, 3500));
            short_one[0] = count;
            assert_true(loads(&folder, short_one, 20));
            short_one[0] = 1;
            assert_int_equal(loads(&folder, short_one, 20), roomy);
            visit_files("*", true);
        }
    }
}

/* With SIGXFSZ ignored the write fails, as on a full disk; otherwise the process dies in the middle of it. */
static int store_beyond_file_limit(const struct folder *folder, void (*handler)(int))
{
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGXFSZ, handler);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB / 2, MIB / 2});
        _exit(store(folder, conversation(1), 200));
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void a_write_that_fails_or_is_killed_leaves_no_checkpoint(void **state)
{
    (void)state;
    struct folder folder = usual;
    folder.state_bytes = MIB;
    assert_int_equal(store_beyond_file_limit(&folder, SIG_IGN), 0);
    assert_int_equal(WTERMSIG(store_beyond_file_limit(&folder, SIG_DFL)), SIGXFSZ);
    assert_int_equal(count_files("*.strata-checkpoint"), 0);
    assert_true(store(&folder, conversation(1), 200) && loads(&folder, conversation(1), 200));
}

static void two_processes_share_a_folder(void **state)
{
    (void)state;
    const pid_t child = fork();
    bool ok = true;
    for (int number = 0; number < 10; number++)
        ok = ok && store(&usual, conversation(child ? number : 14 - number), 300);
    if (child == 0)
        _exit(!ok);
    int status = -1;
    waitpid(child, &status, 0);
    assert_true(ok && status == 0);
    for (int number = 0; number < 15; number++)
        assert_true(loads(&usual, conversation(number), 300));
}

/* A link to nothing is listed and then not there, as a file is that a writer evicts in between. */
static void a_checkpoint_that_vanished_may_come_back(void **state)
{
    (void)state;
    assert_int_equal(symlink("nothing", CHECKPOINT_NAME), 0);
    struct catalogue catalogue = open_catalogue(&usual);
    assert_int_equal(unlink(CHECKPOINT_NAME), 0);
    put_both();
    assert_true(loads_from(&catalogue, three_tokens, 3));
    catalogue_free(&catalogue);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(version_2_is_written_and_read_byte_for_byte),
        IN_FOLDER(version_1_is_read_once_it_has_been_checked),
        IN_FOLDER(short_conversations_push_out_nothing_that_is_worth_more),
        IN_FOLDER(no_changed_or_missing_byte_goes_unnoticed),
        IN_FOLDER(entries_of_other_models_and_versions_are_left_alone),
        IN_FOLDER(the_longest_unused_go_first_and_shared_pages_stay),
        IN_FOLDER(a_write_that_fails_or_is_killed_leaves_no_checkpoint),
        IN_FOLDER(a_checkpoint_that_vanished_may_come_back),
        IN_FOLDER(two_processes_share_a_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
