/* The keys of a converted file, as llama.cpp names them. */
#pragma once

#include "format/gguf_writer.h"
#include "hub/convert/plan.h"

/* The architecture's keys. */
bool convert_model_keys(struct gguf_writer *writer, const struct checkpoint_config *config,
                        const struct conversion_plan *plan, struct error *err);

/* The tokenizer, the chat template and the sampling defaults, from the files in `folder`. */
bool convert_text_keys(struct gguf_writer *writer, const struct checkpoint_config *config, const char *folder,
                       struct error *err);
