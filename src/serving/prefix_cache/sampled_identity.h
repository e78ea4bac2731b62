/* How version 1 of the folder names a model: by its metadata, its tensor table and 3 KiB of each tensor. Other weights
 * can have the same, so an entry with it has to be checked before it is used. */
#pragma once

#include "base/fingerprint.h"
#include "format/gguf.h"

bool sampled_identity(const struct gguf *gguf, const char *state_layout, struct fingerprint *model, struct error *err);
