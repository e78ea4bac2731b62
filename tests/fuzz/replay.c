/* Stands in for libFuzzer in an ordinary build: gives a target each file that is named, once. */
#include <stdlib.h>
#include <string.h>

#include "base/text_file.h"
#include "support.h"

int main(int argc, char **argv)
{
    if (argc < 2)
        fail("usage: %s FILE...", argv[0]);
    for (int i = 1; i < argc; i++) {
        struct buffer input = {0};
        struct error err;
        if (!file_read_all(argv[i], &input, &err))
            fail("%s", err.message);
        fprintf(stderr, "%s\n", argv[i]);
        uint8_t *exact = malloc(input.length); /* so that ASan sees a read past its end */
        CHECK(exact);
        memcpy(exact, input.data, input.length);
        LLVMFuzzerTestOneInput(exact, input.length);
        free(exact);
        buffer_free(&input);
    }
    return 0;
}
