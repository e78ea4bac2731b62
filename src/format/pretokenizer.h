/* Splits text into the words within which BPE merges. Immutable, so any thread may use it. */
#pragma once

#include "base/error.h"
#include "format/gguf.h"

struct pretokenizer_rules {
    const char *pattern; /* matches at every position of any text */
    bool composes;       /* the text is brought to Unicode NFC first */
    bool whole_words;    /* a word that is in the vocabulary skips the merges */
    bool adds_bos;       /* when the file does not say */
};

struct pretokenizer;

/* `name` is the value of tokenizer.ggml.pre. */
struct pretokenizer *pretokenizer_open(struct gguf_string name, struct error *err);
void pretokenizer_close(struct pretokenizer *pretokenizer);
const struct pretokenizer_rules *pretokenizer_rules(const struct pretokenizer *pretokenizer);

typedef bool word_visitor(void *context, const char *word, size_t length, struct error *err);

/* Visits the words in order, none of them empty. A byte that is not valid UTF-8 is a word of its own. */
bool pretokenizer_split(const struct pretokenizer *pretokenizer, const char *text, size_t length, word_visitor *visit,
                        void *context, struct error *err);
