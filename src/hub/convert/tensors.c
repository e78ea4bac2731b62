#include "hub/convert/tensors.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "format/quantize.h"

#define RANGE_VALUES ((size_t)1 << 17) /* a range stays in a core's cache */
#define MAX_THREADS 8                  /* more would only wait for the disk */

struct row_range {
    const struct recipe *recipe;
    size_t first_row, rows;
};

struct work {
    const struct conversion_plan *plan;
    const struct new_file *output;
    size_t data_start;
    size_t range_values;

    struct mutex mutex; /* for all that follows */
    size_t next_recipe, next_row;
    size_t bytes_taken;
    struct progress progress;
    bool failed;
    struct error *err;
};

static size_t source_index(struct transposition order, size_t index)
{
    if (order.unit == 0 || index < order.first)
        return index;
    const size_t unit = (index - order.first) / order.unit, place = unit % (order.tall * order.wide);
    const size_t source = unit - place + place % order.wide * order.tall + place / order.wide;
    return order.first + source * order.unit + (index - order.first) % order.unit;
}

static int compare_row_to_piece(const void *key, const void *element)
{
    const size_t row = *(const size_t *)key;
    const struct piece *piece = element;
    return row < piece->start ? -1 : row >= piece->start + piece->rows;
}

static bool all_finite(const float *values, size_t count)
{
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf(values[i]) <= FLT_MAX;
    return finite;
}

static bool read_rows(struct row_range range, float *values, void *scratch, struct error *err)
{
    const struct recipe *recipe = range.recipe;
    for (size_t done = 0, run; done < range.rows; done += run) {
        const size_t row = source_index(recipe->row_order, range.first_row + done);
        const struct piece *piece =
            bsearch(&row, recipe->pieces, recipe->piece_count, sizeof *piece, compare_row_to_piece);
        const size_t row_bytes = quant_row_bytes(piece->type, recipe->columns);
        const uint8_t *source = piece->source->data + (piece->first_row + row - piece->start) * row_bytes;
        float *destination = values + done * recipe->columns;
        run = recipe->row_order.unit ? 1 : MIN(range.rows - done, piece->start + piece->rows - row);
        if (!file_read(piece->source->file, source, run * row_bytes, scratch, err))
            return false;
        quant_dequantize(piece->type, scratch, run * recipe->columns, destination);
        if (!all_finite(destination, run * recipe->columns))
            return error_set(err, ERROR_BAD_MODEL,
                             "%s: tensor %s holds a NaN or an infinity; if the file has its published checksum, use "
                             "another release of this model",
                             piece->source->file->path, piece->source->name);
    }
    return true;
}

static void reorder_columns(struct row_range range, const float *values, float *out)
{
    const size_t columns = range.recipe->columns;
    for (size_t column = 0; column < columns; column++) {
        const size_t source = source_index(range.recipe->column_order, column);
        for (size_t row = 0; row < range.rows; row++)
            out[row * columns + column] = values[row * columns + source];
    }
}

/* `values` and `scratch` each hold a range of floats. */
static bool convert_range(const struct work *work, struct row_range range, float *values, float *scratch,
                          struct error *err)
{
    const struct recipe *recipe = range.recipe;
    const size_t count = range.rows * recipe->columns, row_bytes = quant_row_bytes(recipe->type, recipe->columns);
    if (!read_rows(range, recipe->column_order.unit ? scratch : values, recipe->column_order.unit ? values : scratch,
                   err))
        return false;
    if (recipe->column_order.unit)
        reorder_columns(range, scratch, values);
    for (size_t i = 0; recipe->change != CHANGE_NONE && i < count; i++)
        values[i] = recipe->change == CHANGE_ADD_ONE ? values[i] + 1 : -expf(values[i]);
    quant_quantize(recipe->type, values, count, scratch);
    return disk_write(work->output->descriptor, work->output->path, scratch, range.rows * row_bytes,
                      work->data_start + recipe->offset + range.first_row * row_bytes, err);
}

static bool take_range(struct work *work, struct row_range *range)
{
    mutex_lock(&work->mutex);
    const bool found = !work->failed && work->next_recipe < work->plan->count;
    if (found) {
        const struct recipe *recipe = &work->plan->recipes[work->next_recipe];
        *range = (struct row_range){recipe, work->next_row,
                                    MIN(work->range_values / recipe->columns, recipe->rows - work->next_row)};
        work->next_row = (work->next_row + range->rows) % recipe->rows;
        work->next_recipe += work->next_row == 0;
        progress_update(&work->progress, work->bytes_taken);
        work->bytes_taken += quant_row_bytes(recipe->type, range->rows * recipe->columns);
    }
    mutex_unlock(&work->mutex);
    return found;
}

static void *convert_rangees(void *argument)
{
    struct work *work = argument;
    struct error err;
    float *buffers = calloc(2 * work->range_values, sizeof *buffers);
    bool ok = buffers || error_no_memory(&err, "a range of rows");
    for (struct row_range range; ok && take_range(work, &range);)
        ok = convert_range(work, range, buffers, buffers + work->range_values, &err);
    free(buffers);
    mutex_lock(&work->mutex);
    if (!ok && !work->failed) {
        *work->err = err;
        work->failed = true;
    }
    mutex_unlock(&work->mutex);
    return NULL;
}

bool convert_tensors(const struct conversion_plan *plan, const struct new_file *output, size_t data_start,
                     struct error *err)
{
    struct work work = {plan, output, data_start, RANGE_VALUES, .mutex = MUTEX_INIT, .err = err};
    size_t total = 0;
    for (const struct recipe *recipe = plan->recipes; recipe < plan->recipes + plan->count; recipe++) {
        work.range_values = MAX(work.range_values, recipe->columns);
        total += quant_row_bytes(recipe->type, recipe->rows * recipe->columns);
    }
    work.progress = progress_start("converting", NULL, 0, total);

    /* This thread works too, so one that cannot start costs only time. */
    struct thread threads[MAX_THREADS];
    struct error ignored;
    const int usable = machine_usable_cpus();
    int started = 0;
    while (started + 1 < MIN(usable, MAX_THREADS) &&
           thread_start(&threads[started], "convert", convert_rangees, &work, &ignored))
        started++;
    convert_rangees(&work);
    while (started > 0)
        thread_join(&threads[--started]);
    progress_finish(&work.progress);
    return !work.failed;
}
