#include "model/sublayers.h"

void pass_multiply(const struct pass *pass, struct activations input, const struct projection list[MAX_PRODUCTS])
{
    struct multiply_op op = {.input = input};
    for (int i = 0; i < MAX_PRODUCTS && list[i].linear; i++)
        if (list[i].linear->matrix.rows)
            op.products[op.count++] = product_of(list[i]);
    RUN(pass, multiply, op);
}

void pass_quantize(const struct pass *pass, const float *rows, int heads, struct activations output)
{
    RUN(pass, gate_heads,
        (struct gate_heads_op){.input = rows, .heads = heads, .head_width = output.width / heads, .output = output});
}

void pass_post_norm(const struct pass *pass, struct post_norm_op op)
{
    op.branch = pass->space->branch;
    op.residual = pass->space->residual;
    op.width = pass->model->config.width;
    op.epsilon = pass->model->config.epsilon;
    RUN(pass, post_norm, op);
}

void sublayer_delta(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct delta_config *delta = &config->layer[layer].delta;
    const struct delta_weights *weights = &pass->model->weights.layers[layer].delta;
    const struct delta_space *space = &pass->space->delta;
    const struct layer_journal inputs = recurrence_inputs(pass, layer);
    const struct activations output = activations_with_width(space->output, delta->value_heads * delta->value_width);
    MULTIPLY(pass, pass->space->input, {&weights->mixed, inputs.projected}, {&weights->gate, space->gate},
             {&weights->alpha, inputs.alpha}, {&weights->beta, inputs.beta});
    recurrence_delta(pass, layer);
    const struct gate_heads_op gate = {
        .input = output.values,
        .norm = weights->norm,
        .gate = space->gate,
        .gate_stride = delta->value_width,
        .function = delta->gate,
        .heads = delta->value_heads,
        .head_width = delta->value_width,
        .epsilon = config->epsilon,
        .output = output,
    };
    RUN(pass, gate_heads, gate);
    MULTIPLY(pass, output, {&weights->output, pass->space->branch});
}

static struct activate_op describe_dense_down(const struct pass *pass, int layer, float *output)
{
    const struct linear *down = &pass->model->weights.layers[layer].ffn.down;
    const struct ffn_space *space = &pass->space->ffn;
    return (struct activate_op){space->gate,
                                space->up,
                                .scale = 1,
                                .output = activations_with_width(space->hidden, down->matrix.cols),
                                .product = product_of((struct projection){down, output}),
                                .glu = pass->model->config.layer[layer].ffn.glu};
}

static struct upcoming_weights list_upcoming(const struct model *model, int layer)
{
    struct upcoming_weights upcoming = {0};
    if (layer + 1 >= model->config.layers)
        return upcoming;
    const struct layer_weights *next = &model->weights.layers[layer + 1];
    const bool is_delta = model->config.layer[layer + 1].recurrent;
    const struct linear *in_order[UPCOMING_MATRICES] = {&next->attention_input.down, &next->attention_input.up,
                                                        is_delta ? &next->delta.mixed : &next->attention.query,
                                                        is_delta ? &next->delta.gate : &next->attention.output};
    for (int i = 0; i < UPCOMING_MATRICES; i++) {
        const struct matrix *matrix = &in_order[i]->matrix;
        upcoming.matrices[i] = (struct upcoming_matrix){matrix->data, (size_t)matrix->rows * matrix->row_bytes};
    }
    return upcoming;
}

/* Where the router and the experts have norms of their own, they read the residual anew. */
static void read_expert_inputs(const struct pass *pass, const struct ffn_weights *weights)
{
    const struct model_config *config = &pass->model->config;
    const struct activations *inputs = pass->space->other_inputs;
    const struct read_streams_op op = {
        pass->space->residual,
        config->streams,
        config->width,
        config->epsilon,
        .count = 2,
        .readings = {{.norm = weights->router_norm, .scale = 1 / sqrtf((float)config->width), .output = inputs[0]},
                     {.norm = weights->experts_norm, .scale = 1, .output = inputs[1]}}};
    RUN(pass, read_streams, op);
}

static bool reads_spans(const struct linear *linear)
{
    return linear->matrix.rows && !quant_is_float(linear->matrix.type);
}

bool runner_quantizes(const struct pass *pass, int layer)
{
    const struct model_config *config = &pass->model->config;
    const struct ffn_weights *weights = &pass->model->weights.layers[layer].ffn;
    return pass->experts.fuses && config->architecture->hyper_connections && config->layer[layer].ffn.routed &&
           !reads_spans(&weights->router) && !reads_spans(&weights->shared_gate);
}

/* A dense network with norms of its own is left in space->ffn.shared, and any other is added as a shared expert. */
static void run_routed_ffn(const struct pass *pass, int layer, float *output)
{
    const struct model_config *config = &pass->model->config;
    const struct ffn_config *ffn = &config->layer[layer].ffn;
    const struct ffn_weights *weights = &pass->model->weights.layers[layer].ffn;
    const struct ffn_space *space = &pass->space->ffn;
    const struct projection gate = {&weights->gate, space->gate}, up = {&weights->up, space->up};
    const bool is_apart = config->architecture->post_norms;
    if (is_apart)
        read_expert_inputs(pass, weights);
    MULTIPLY(pass, is_apart ? pass->space->other_inputs[0] : pass->space->input, {&weights->router, space->router},
             {&weights->shared_gate, space->shared_gate});
    const struct shared_expert shared = {{pass->space->input, 2, .products = {product_of(gate), product_of(up)}},
                                         describe_dense_down(pass, layer, space->shared)};
    const struct route_op route = {space->router, space->chosen,    space->weights,       config->experts,
                                   ffn->used,     ffn->renormalize, weights->router_bias, ffn->total};
    const struct expert_runner *experts = &pass->experts;
    const struct expert_work work = {
        .layer = ffn->expert_layer,
        .chosen = space->chosen,
        .input = is_apart ? pass->space->other_inputs[1] : pass->space->input,
        .hidden = activations_with_width(space->expert_hidden, ffn->expert_inner),
        .outputs = space->expert_outputs,
        .route = &route,
        .lap = pass->lap,
        .shared = ffn->inner && experts->fuses && !is_apart ? &shared : NULL,
        .quantizes = runner_quantizes(pass, layer),
        .upcoming = list_upcoming(pass->model, layer),
    };
    if (!experts->fuses)
        RUN(pass, route, route);
    if (experts->begin)
        experts->begin(experts->context, &pass->step, &work);
    if (ffn->inner && !work.shared) { /* This covers the sorting of a chunk's picks. */
        RUN(pass, multiply, shared.gate_and_up);
        RUN(pass, activate, shared.down);
    }
    experts->finish(experts->context, &pass->step, &work);

    const struct combine_op combine = {
        .outputs = space->expert_outputs,
        .weights = space->weights,
        .shared = ffn->inner && !is_apart ? space->shared : NULL,
        .shared_gate = weights->shared_gate.matrix.rows ? space->shared_gate : NULL,
        .output = output,
        .used = ffn->used,
        .width = config->width,
    };
    RUN(pass, combine, combine);
    device_mark(pass->device, PART_DENSE);
}

void sublayer_ffn(const struct pass *pass, int layer)
{
    const struct ffn_weights *weights = &pass->model->weights.layers[layer].ffn;
    const struct ffn_space *space = &pass->space->ffn;
    const bool is_routed = pass->model->config.layer[layer].ffn.routed;
    float *output = recurrence_short_input(pass, layer, CONVOLVED_FFN, pass->space->branch);
    if (is_routed) {
        run_routed_ffn(pass, layer, output);
    } else {
        MULTIPLY(pass, pass->space->input, {&weights->gate, space->gate}, {&weights->up, space->up});
        const struct activate_op down = describe_dense_down(pass, layer, output);
        RUN(pass, activate, down);
    }
    if (weights->post_norm)
        pass_post_norm(pass, (struct post_norm_op){.beside = is_routed ? space->shared : NULL,
                                                   .norm = weights->post_norm,
                                                   .branch_norm = weights->experts_post_norm,
                                                   .beside_norm = weights->dense_post_norm,
                                                   .scale = weights->output_scale});
}

void sublayer_ngram(const struct pass *pass)
{
    const struct model_config *config = &pass->model->config;
    const struct ngram_config *ngram = &config->ngram;
    const struct ngram_weights *weights = &pass->model->weights.ngram;
    const struct ngram_space *space = &pass->space->ngram;
    pass_quantize(pass, pass->space->ngram_rows, ngram->heads, space->embedded);
    MULTIPLY(pass, space->embedded, {&weights->key, space->keys}, {&weights->value, space->value});
    RUN(pass, ngram_gate,
        (struct ngram_gate_op){pass->space->residual, space->keys, space->value, weights->key_norm, weights->query_norm,
                               weights->output_norm, recurrence_ngram_input(pass), config->streams, config->width,
                               config->epsilon});
    recurrence_ngram(pass, pass->space->residual);
}
