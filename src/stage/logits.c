/* The logits of the last step's rows, with the maximum of each block of them, from which the sampler starts. A
 * GPU sends only each row's best blocks with the step, and the rest to whoever asks. */
#include "stage/internals.h"

#include "device/block_maxima.h"

/* The CPU has no link to spare. A division may make two maxima equal, and so change which blocks are the best. */
static bool downloads_whole_rows(const struct local_stage *stage)
{
    return !stage->devices.gpu || stage->model->config.logit_divisor != 1;
}

void logits_download_best(struct local_stage *stage, const struct pass *pass, int count, int blocks)
{
    const struct logits *logits = &stage->logits;
    const struct block_maxima_op op = {logits->on_device, logits->maxima_on_device, count,
                                       stage->model->config.logit_cap};
    struct device *device = stage->device;
    device_mark(device, PART_SAMPLING);
    device->ops->block_maxima(device, &pass->step, &op);
    if (!downloads_whole_rows(stage)) {
        cuda_transfer_best_logits(stage->devices.gpu, &pass->step,
                                  &(struct best_logits){op, logits->on_host, logits->maxima_on_host, blocks});
        return;
    }
    device->ops->download(device, logits->maxima_on_host, logits->maxima_on_device,
                          sizeof(struct block_maximum) * pass->step.rows * DIVIDE_UP(count, LOGIT_BLOCK));
    device->ops->download(device, logits->on_host, logits->on_device, row_bytes(pass->step.rows, count));
}

void logits_accept(struct local_stage *stage, int first, int count)
{
    const struct model_config *config = &stage->model->config;
    struct logits *logits = &stage->logits;
    logits->first = first;
    logits->count = count;
    logits->whole_rows = downloads_whole_rows(stage) ? ~0U : 0;
    if (config->logit_divisor == 1)
        return;
    for (size_t i = 0; i < (size_t)count * config->vocabulary; i++)
        logits->on_host[i] /= config->logit_divisor;
    for (int i = 0; i < count * stage_logit_blocks(config); i++)
        logits->maxima_on_host[i].value /= config->logit_divisor;
}

bool stage_has_step(const struct local_stage *stage)
{
    return stage->last.is_open;
}

/* The head always runs on a few rows, as in a decode step, so a chunk needs no room for all its logits. */
static bool run_head(struct local_stage *stage, int first, struct error *err)
{
    const int count = MIN(stage->last.batch.rows - first, MAX_LONE_ROWS);
    const struct pass pass = stage_decode_pass(stage, count);
    float *residual = stage->last.space->residual + (size_t)first * config_residual_width(&stage->model->config);
    stage->logits.count = 0;
    profile_count_head(stage, count);
    device_mark(stage->device, PART_DENSE);
    forward_head(&pass, residual, stage->logits.on_device);
    logits_download_best(stage, &pass, stage->model->config.vocabulary, BEST_LOGIT_BLOCKS);
    device_mark(stage->device, PART_IDLE);
    if (!stage->device->ops->wait(stage->device, err))
        return false;
    logits_accept(stage, first, count);
    return true;
}

static bool complete_row(struct local_stage *stage, int index, struct error *err)
{
    struct logits *logits = &stage->logits;
    const int count = stage->model->config.vocabulary;
    const size_t first = (size_t)index * count;
    if (logits->whole_rows >> index & 1)
        return true;
    logits->whole_rows |= 1U << index;
    device_mark(stage->device, PART_SAMPLING);
    stage->device->ops->download(stage->device, logits->on_host + first, logits->on_device + first,
                                 row_bytes(1, count));
    device_mark(stage->device, PART_IDLE);
    return stage->device->ops->wait(stage->device, err);
}

const float *stage_logits(struct local_stage *stage, int row, bool whole, struct error *err)
{
    const struct logits *logits = &stage->logits;
    const int rows = stage->last.is_open ? stage->last.batch.rows : 0;
    if (row < 0 || row >= rows) {
        error_record(err, ERROR_USAGE, "there are no logits for row %d: the last step had %d rows", row, rows);
        return NULL;
    }
    if ((row < logits->first || row >= logits->first + logits->count) && !run_head(stage, row, err))
        return NULL;
    if (whole && !complete_row(stage, row - logits->first, err))
        return NULL;
    return logits->on_host + (size_t)(row - logits->first) * stage->model->config.vocabulary;
}

const struct block_maximum *stage_block_maxima(const struct local_stage *stage, const float *logits)
{
    const struct model_config *config = &stage->model->config;
    const ptrdiff_t row = (logits - stage->logits.on_host) / config->vocabulary;
    return stage->logits.maxima_on_host + row * stage_logit_blocks(config);
}
