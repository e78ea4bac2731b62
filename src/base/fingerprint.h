/* XXH3 hashes of 128 bits, which tell contents apart. They are no defence against a forger. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define XXH_STATIC_LINKING_ONLY /* for a hash state on the stack */
#include <xxhash.h>

/* High byte first. */
struct fingerprint {
    uint8_t bytes[16];
};

#define FINGERPRINT_DIGITS (2 * sizeof(struct fingerprint))

struct hasher {
    XXH3_state_t state;
};

void hasher_start(struct hasher *hasher);
void hasher_add(struct hasher *hasher, const void *bytes, size_t length);

/* Adds the length too, so that neighbouring fields cannot run into each other. */
void hasher_add_field(struct hasher *hasher, const void *bytes, uint64_t length);

struct fingerprint hasher_finish(const struct hasher *hasher);

bool fingerprints_equal(const struct fingerprint *a, const struct fingerprint *b);

struct fingerprint_text {
    char text[FINGERPRINT_DIGITS + 1]; /* lower-case hexadecimal */
};
struct fingerprint_text fingerprint_text(const struct fingerprint *fingerprint);
