/* Continues a text with the likeliest tokens.
 *
 *     cc examples/complete.c -Iinclude -Lbuild -lstrata -Wl,-rpath,$PWD/build -o complete
 *     ./complete MODEL.gguf "The capital of France is"
 */
#include <stdio.h>
#include <string.h>

#include <strata.h>

static int print_text(void *stream, int32_t id, const char *text, size_t length)
{
    (void)id;
    return fwrite(text, 1, length, stream) != length || fflush(stream) != 0;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: complete MODEL TEXT\n");
        return 2;
    }
    struct strata_options *options = NULL;
    struct strata *model = NULL;
    const int32_t *prompt;
    size_t count;
    const int failed = strata_options_new(&options) || strata_options_set(options, "temp", "0") ||
                       strata_options_set(options, "max-tokens", "32") || strata_open(argv[1], options, &model) ||
                       strata_tokenize(model, argv[2], strlen(argv[2]), STRATA_TOKENIZE_BOS, &prompt, &count) ||
                       strata_generate(model, prompt, count, options, print_text, stdout, NULL);
    if (failed)
        fprintf(stderr, "complete: %s\n", strata_error());
    else
        putchar('\n');
    strata_close(model);
    strata_options_free(options);
    return failed;
}
