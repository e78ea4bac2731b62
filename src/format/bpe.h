/* Byte-pair encoding of one word: its bytes are joined pair by pair, in the order of the model's merges. */
#pragma once

#include "format/token_list.h"
#include "format/vocabulary.h"

struct bpe {
    int32_t byte_tokens[256]; /* -1 where the vocabulary lacks the byte */
    struct bpe_merge *merges; /* a hash table by pair */
    size_t merge_mask;
};

/* Memory that one thread reuses from word to word. Start from {0}. */
struct bpe_scratch {
    struct bpe_symbol *symbols;
    uint64_t *heap;
    size_t capacity, heap_count;
};

/* Call bpe_free whether or not this succeeds. */
bool bpe_load(struct bpe *bpe, const struct vocabulary *vocabulary, const struct gguf *gguf, struct error *err);
void bpe_free(struct bpe *bpe);

/* Appends the word's ids, in O(n log n). */
bool bpe_encode(const struct bpe *bpe, const char *word, size_t length, struct bpe_scratch *scratch,
                struct token_list *tokens, struct error *err);
void bpe_scratch_free(struct bpe_scratch *scratch);
