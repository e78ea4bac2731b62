/* Conversion of a Hugging Face checkpoint (safetensors, config.json, tokenizer.json) to one GGUF file. */
#pragma once

#include "base/error.h"

/* `type_name` is bf16, q8_0 or q4_0 in either case, or NULL for q8_0. `output` changes only on success. */
bool hub_convert(const char *folder, const char *output, const char *type_name, struct error *err);
