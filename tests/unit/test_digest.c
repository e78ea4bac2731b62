/* The checksums on the examples of FIPS 180. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/digest.h"
#include "base/numbers.h"

static const struct example {
    const char *piece;
    int repeats;
    const char *sha1, *sha256;
} examples[] = {
    {"", 1, "da39a3ee5e6b4b0d3255bfef95601890afd80709",
     "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
    {"abc", 1, "a9993e364706816aba3e25717850c26c9cd0d89d",
     "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
    {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1, "84983e441c3bd26ebaae4aa1f95129e5e54670f1",
     "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
    {"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", 12500,
     "34aa973cd4c4daa4f61eeb2bdbad27316534016f", "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
};

static struct digest_text checksum(enum digest_kind kind, const struct example *example)
{
    struct digest digest = digest_start(kind);
    for (int i = 0; i < example->repeats; i++)
        digest_add(&digest, example->piece, strlen(example->piece));
    return digest_finish(digest);
}

static void test_published_examples(void **state)
{
    (void)state;
    for (const struct example *example = examples; example < examples + COUNT_OF(examples); example++) {
        assert_string_equal(checksum(DIGEST_SHA1, example).text, example->sha1);
        assert_string_equal(checksum(DIGEST_SHA256, example).text, example->sha256);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_published_examples)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
