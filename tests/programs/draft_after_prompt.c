/* The draft layer's logits after a prompt, for test_draft_layer.py. `strata logits --draft` shows the layer one row at
 * a time, while a prompt fills its cache a chunk at a time.
 *     draft_after_prompt PROMPT_LENGTH --out FILE [OPTION...] < ids
 * FILE receives the rows of `strata logits --draft` from number PROMPT_LENGTH on. */
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "engine/engine.h"
#include "options/options.h"
#include "remote/coordinator.h"

static bool read_ids(struct token_list *tokens, struct error *err)
{
    for (char word[16]; scanf("%15s", word) == 1;)
        if (!token_list_append(tokens, (int32_t)strtol(word, NULL, 10), err))
            return false;
    return true;
}

static bool read_prompt(struct engine *engine, const int32_t *ids, size_t length, struct error *err)
{
    for (size_t done = 0; done < length;) {
        const size_t count = MIN(length - done, (size_t)engine_info(engine)->chunk);
        const struct batch chunk = batch_of(0, ids + done, count, length - done - count);
        if (!engine_prefill(engine, &chunk, UNTIL_FINISHED, err))
            return false;
        done += count;
    }
    return engine_draft(engine, &(struct draft){.next = ids[length]}, err);
}

static bool write_rows(struct engine *engine, const struct token_list *tokens, size_t first, const char *path,
                       struct error *err)
{
    FILE *out = fopen(path, "wb");
    if (!out)
        return error_set(err, ERROR_IO, "cannot write %s", path);
    bool ok = true;
    for (size_t row = first; ok && row + 1 < tokens->count; row++) {
        const struct batch batch = batch_of(0, tokens->ids + row, 1, 0);
        const bool stepped = engine_decode(engine, &batch, err);
        const float *logits = stepped ? engine_draft_logits(engine, 0, tokens->ids[row + 1], err) : NULL;
        ok = logits != NULL;
        if (ok)
            fwrite(logits, sizeof *logits, (size_t)engine_info(engine)->vocabulary, out);
    }
    return fclose(out) == 0 ? ok : error_set(err, ERROR_IO, "cannot write %s", path);
}

int main(int count, char **words)
{
    if (count < 2)
        return 2;
    const size_t length = strtoull(words[1], NULL, 10);
    struct options options;
    struct token_list tokens = {0};
    struct error err;
    options_init(&options);
    const bool ready = options_read_arguments(&options, OPTIONS_LOADING | OPTIONS_LOGITS, count - 2, words + 2, &err) &&
                       read_ids(&tokens, &err) &&
                       (length < tokens.count || error_set(&err, ERROR_USAGE, "give more ids than the prompt has"));
    struct engine *engine = ready ? engine_open(&options.engine, &remote_connector, &err) : NULL;
    const bool ok = engine && read_prompt(engine, tokens.ids, length, &err) &&
                    write_rows(engine, &tokens, length, options.out, &err);
    engine_close(engine);
    token_list_free(&tokens);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    return !ok;
}
