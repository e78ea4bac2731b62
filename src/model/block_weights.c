#include "model/block_weights.h"

#include <stdio.h>

/* A layer's inputs, in the order of the rows of its queries. */
enum { INPUT_QUERIES, INPUT_KEYS, INPUT_VALUES, INPUT_FFN, INPUTS };

struct input_name {
    char text[32];
};

static struct input_name name_of(const char *before, const char *stem, const char *after)
{
    struct input_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", before, stem, after);
    return name;
}

void bind_block_globals(struct binder *binder, const struct model_config *config)
{
    if (config->span.has_embedding)
        bind_vector(binder, &binder->weights->embedding_norm, "token_embd_norm", config->width, 1);
    if (config->span.has_head)
        bind_vector(binder, &binder->weights->head_input.query, "output_res_query", config->width, 1);
}

/* With a window, the three have the same query and norm. The model's first layer has only the embedding to read. */
static void bind_attention_input(struct binder *binder, const struct model_config *config,
                                 struct input_weights *weights, int input)
{
    static const char *const stems[] = {"q", "k", "v"};
    const bool is_shared = config->layer[binder->layer].attention.window;
    bind_vector(binder, &weights->norm, is_shared ? "attn_norm" : name_of("attn_", stems[input], "_inp_norm").text,
                config->width, 1);
    if (binder->first_layer + binder->layer > 0)
        bind_vector_row(binder, &weights->query, "attn_res_query", config->width, is_shared ? 1 : INPUT_FFN,
                        is_shared ? 0 : input);
}

/* Two global tensors have two rows for each layer of the loop: one for its keys and values, one for the other two. */
static void bind_global_query(struct binder *binder, const struct model_config *config, const float **query, int input)
{
    const struct loop loop = config->residual_blocks.whole_loop;
    const int layer = binder->layer;
    const int row = 2 * (binder->first_layer + layer - loop.first) + (input == INPUT_VALUES || input == INPUT_FFN);
    const char *name = input == INPUT_KEYS || input == INPUT_VALUES ? "loop_kv_res_query" : "loop_res_query";
    binder->layer = -1;
    bind_vector_row(binder, query, name, config->width, 2 * (loop.end - loop.first), row);
    binder->layer = layer;
}

static void bind_message(struct binder *binder, const struct model_config *config, struct message_weights *weights,
                         int input)
{
    static const char *const gates[][INPUTS] = {
        [LOOP_BY_LAYERS] = {"q_ctrl", "k_ctrl", "v_ctrl", "ffn_ctrl"}, [LOOP_BY_VISITS] = {"attn", "k", "v", "mlp"}};
    const int width = config->width, rank = config->residual_blocks.message_rank;
    if (config->architecture->loop == LOOP_BY_VISITS)
        bind_global_query(binder, config, &weights->query, input);
    else
        bind_vector_row(binder, &weights->query, "loop_msg_query", width, INPUTS, input);
    const char *gate = gates[config->architecture->loop][input];
    bind_linear(binder, &weights->down, name_of("loop_", gate, "_down").text, 2 * width, rank);
    bind_linear(binder, &weights->forget, name_of("loop_", gate, "_forget").text, rank, width);
    bind_linear(binder, &weights->gain, name_of("loop_", gate, "_gain").text, rank, width);
}

void bind_block_layer(struct binder *binder, const struct model_config *config, struct layer_weights *layer)
{
    static const char *const kernels[CONVOLVED_COUNT] = {"attn_k_conv", "attn_v_conv", "attn_post_conv",
                                                         "ffn_post_conv"};
    struct input_weights *inputs[INPUTS] = {&layer->attention_input, &layer->key_input, &layer->value_input,
                                            &layer->ffn_input};
    for (int input = 0; input < INPUT_FFN; input++)
        bind_attention_input(binder, config, inputs[input], input);
    bind_vector(binder, &layer->ffn_input.query, "ffn_res_query", config->width, 1);
    for (int input = 0; binder->layer >= config->loop.first && binder->layer < config->loop.end && input < INPUTS;
         input++)
        bind_message(binder, config, &inputs[input]->message, input);
    for (enum convolved which = 0; which < CONVOLVED_COUNT; which++)
        bind_vector(binder, &layer->convolutions[which], kernels[which], config->residual_blocks.taps,
                    convolved_channels(config, binder->layer, which));
}
