/* Continues several texts at once.
 *
 *     cc examples/together.c -Iinclude -Lbuild -lstrata -Wl,-rpath,$PWD/build -o together
 *     ./together MODEL.gguf "The capital of France is" "One, two, three,"
 */
#include <stdio.h>
#include <string.h>

#include <strata.h>

#define MOST_TEXTS 16

struct job {
    struct strata_reply *reply;
    char text[1024];
    size_t length;
};

/* Cancels a reply that outgrows its buffer. */
static int collect(void *context, int32_t id, const char *text, size_t length)
{
    (void)id;
    struct job *job = context;
    if (length > sizeof job->text - job->length)
        return 1;
    memcpy(job->text + job->length, text, length);
    job->length += length;
    return 0;
}

static int submit(struct strata *model, const struct strata_options *options, const char *text, struct job *job)
{
    const int32_t *prompt;
    size_t count;
    return strata_tokenize(model, text, strlen(text), STRATA_TOKENIZE_BOS, &prompt, &count) ||
           strata_submit(model, prompt, count, options, collect, job, &job->reply);
}

static int report(const struct job *job)
{
    if (strata_reply_result(job->reply, NULL))
        return 1;
    printf("%.*s\n    [%zu tokens cached; %zu of %zu drafts accepted]\n", (int)job->length, job->text,
           strata_reply_count(job->reply, STRATA_COUNT_CACHED), strata_reply_count(job->reply, STRATA_COUNT_ACCEPTED),
           strata_reply_count(job->reply, STRATA_COUNT_DRAFTED));
    return 0;
}

int main(int argc, char **argv)
{
    const int count = argc - 2;
    if (count < 1 || count > MOST_TEXTS) {
        fprintf(stderr, "usage: together MODEL TEXT... (up to %d texts)\n", MOST_TEXTS);
        return 2;
    }
    static struct job jobs[MOST_TEXTS];
    struct strata_options *options = NULL;
    struct strata *model = NULL;
    int failed = strata_options_new(&options) || strata_options_set(options, "batch", "4") ||
                 strata_options_set(options, "temp", "0") || strata_options_set(options, "max-tokens", "32") ||
                 strata_open(argv[1], options, &model);
    for (int i = 0; !failed && i < count; i++)
        failed = submit(model, options, argv[2 + i], &jobs[i]);
    while (!failed && strata_step(model))
        continue;
    for (int i = 0; i < count; i++) {
        failed = failed || report(&jobs[i]);
        strata_reply_free(jobs[i].reply);
    }
    if (failed)
        fprintf(stderr, "together: %s\n", strata_error());
    strata_close(model);
    strata_options_free(options);
    return failed;
}
