/* Errors travel as a message for the user. A function that can fail takes `err` last and returns false or NULL. */
#pragma once

#include <stdbool.h>

enum error_code {
    ERROR_NONE,
    ERROR_USAGE,     /* the call or the request is wrong */
    ERROR_BAD_MODEL, /* a model file is damaged or unsupported */
    ERROR_IO,        /* a file or the network failed */
    ERROR_MEMORY,    /* too little RAM or VRAM */
    ERROR_DEVICE,    /* the GPU or its driver failed */
    ERROR_AWAY,      /* a stage on another machine is out of reach, or has lost a sequence */
};

struct error {
    enum error_code code;
    char message[1024];
};

/* Records the cause, with its numbers and the way out. Use error_set, which is false, as `return error_set(...)`. */
void error_record(struct error *err, enum error_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Macros, so that the compiler and the analyser see the result. */
#define error_set(err, code, ...) (error_record(err, code, __VA_ARGS__), false)
#define error_no_memory(err, what) error_set(err, ERROR_MEMORY, "out of memory for %s; close other programs", what)

/* Puts "CONTEXT: " before the recorded message. */
void error_prefix(struct error *err, const char *context);
