/* Recognises the GGUF files that are published beside a model and given in its place by mistake. */
#pragma once

#include "format/gguf.h"

/* Fails, with what the file is, unless it may be a language model. */
bool companion_check_is_model(const struct gguf *gguf, struct error *err);
