/* What the fuzz targets share. A target aborts when the product breaks a promise. See docs/development.md. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/disk.h"
#include "format/gguf_writer.h"
#include "format/tokenizer.h"
#include "format/vocabulary.h"

/* Each target defines it, and libFuzzer or replay.c calls it. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define CHECK(condition) ((condition) ? (void)0 : fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Declares wrapped_NAME, which the product's other files then call in place of NAME, and real_NAME. CMakeLists.txt
 * finds these lines and tells the linker. */
#define WRAP(name)                                            \
    __typeof__(name) wrapped_##name __asm__("__wrap_" #name); \
    __typeof__(name) real_##name __asm__("__real_" #name)

/* Takes what precedes the first `separator` off the input, or all of it. */
struct gguf_string take_until(struct gguf_string *input, const char *separator);

/* 0 once the input is used up. */
uint8_t take_byte(struct gguf_string *input);

/* A decimal number, with the white space before it and one byte after it; 0 if there is none. */
int64_t take_number(struct gguf_string *input);

bool has_letter(struct gguf_string settings, char letter);
bool same_text(struct gguf_string a, struct gguf_string b);
struct gguf_string text_in(const struct buffer *buffer);
bool is_utf8(struct gguf_string text);

/* Bad input must be blamed, and not the machine. */
void check_refusal(const struct error *err);

/* In a folder that is removed when the program ends. */
struct path scratch_path(const char *name);
struct path scratch_write(const char *name, struct gguf_string contents);

/* Writes the header, and leaves the tensors' data as a hole. */
struct path scratch_write_gguf(const char *name, const struct gguf_writer *writer);
