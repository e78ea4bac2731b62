/* A GGUF model, in one file or several shards, read where it lies. Opening checks every table entry against its file,
 * and touches no tensor data. An open model is immutable, so any thread may read it. */
#pragma once

#include "base/error.h"
#include "base/file.h"
#include "format/quant.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_VERSION 3
#define GGUF_ALIGNMENT 32 /* unless general.alignment says otherwise */
#define GGUF_MAX_RANK 4
#define GGUF_MAX_STRINGS (1 << 22) /* of one key, such as the tokens */

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

/* Lies in the file, so it has no NUL at its end. */
struct gguf_string {
    const char *data;
    size_t length;
};

/* A scalar reads as an array of one. */
struct gguf_value {
    const char *key;
    enum gguf_type type; /* of the elements */
    size_t count;
    const uint8_t *numbers;            /* unaligned; NULL for strings */
    const struct gguf_string *strings; /* NULL for numbers */
};

struct gguf_tensor {
    const char *name;
    enum quant_type type;
    int64_t shape[GGUF_MAX_RANK]; /* fastest index first; 1 beyond the rank */
    const struct mapped_file *file;
    const uint8_t *data; /* in the file's mapping */
    size_t bytes;
};

struct gguf;

/* `path` is the file, or any one of its shards. */
struct gguf *gguf_open(const char *path, struct error *err);

/* The tensors of `supplement` count as the model's, and the file as its last shard. */
struct gguf *gguf_open_with(const char *path, const char *supplement, struct error *err);

void gguf_close(struct gguf *gguf);

/* The first shard's path. */
const char *gguf_path(const struct gguf *gguf);

/* The files in order, with a supplement last. */
int gguf_shard_count(const struct gguf *gguf);
const struct mapped_file *gguf_shard_file(const struct gguf *gguf, int index);

/* NULL if absent. */
const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key);
const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name);

size_t gguf_value_count(const struct gguf *gguf);
const struct gguf_value *gguf_value_at(const struct gguf *gguf, size_t index);

/* The tensors of all shards form one array. */
size_t gguf_tensor_count(const struct gguf *gguf);
const struct gguf_tensor *gguf_tensor_at(const struct gguf *gguf, size_t index);

/* Element `index` of a value. False if `value` is NULL, too short or of another kind. An integer may be of any integer
 * type or a bool; a real may be of any number type. */
bool gguf_integer(const struct gguf_value *value, size_t index, int64_t *out);
bool gguf_real(const struct gguf_value *value, size_t index, double *out);
bool gguf_text(const struct gguf_value *value, size_t index, struct gguf_string *out);

bool gguf_string_equals(struct gguf_string string, const char *text);

/* Not for strings and arrays. */
size_t gguf_number_bytes(enum gguf_type type);

/* The parts of STEM-00002-of-00003.gguf. Numbers count from 1. */
struct gguf_shard_name {
    int stem_length, number, count;
};

/* False if the name does not end like a shard's. */
bool gguf_parse_shard_name(const char *name, struct gguf_shard_name *out);
