#include "engine/engine_options.h"

static bool check_ranges(const struct layer_ranges *ranges, struct error *err)
{
    for (const struct layer_range_option *range = ranges->items + 1; range < ranges->items + ranges->count; range++)
        if (range->first < range[-1].end)
            return error_set(err, ERROR_USAGE, "--remote-layers %d,%d %s %d,%d; give ranges that follow each other",
                             range->first, range->end, range->end > range[-1].first ? "overlaps" : "comes before",
                             range[-1].first, range[-1].end);
    return true;
}

bool engine_options_check(const struct engine_options *options, struct error *err)
{
    const int ports = options->remote_stages.count, ranges = options->remote_layers.count;
    const bool coordinates = ports || ranges, serves = options->stage_server || options->stage_layers.count;
    if (coordinates && serves)
        return error_set(err, ERROR_USAGE,
                         "a process is a stage (--stage-server, --stage-layers) or a coordinator (--remote-stage, "
                         "--remote-layers), not both");
    if (options->loopback != OPTION_AUTO && (coordinates || serves))
        return error_set(err, ERROR_USAGE, "STRATA_BRIDGE_LOOPBACK is for a split within one process; unset it");
    if (options->stage_plain && options->stage_key)
        return error_set(err, ERROR_USAGE, "--stage-plain uses no key; leave it out, or --stage-key");
    if (options->stage_layers.count > 1)
        return error_set(err, ERROR_USAGE, "a stage has one range of --stage-layers; start a process for each");
    if (options->stage_server && !options->stage_layers.count)
        return error_set(err, ERROR_USAGE,
                         "--stage-server needs --stage-layers A,B, as the coordinator's --remote-layers");
    if (ports != ranges && !options->mpi)
        return error_set(
            err, ERROR_USAGE,
            "each --remote-stage needs its --remote-layers, but there are %d of the one and %d of the other", ports,
            ranges);
    return check_ranges(&options->remote_layers, err);
}
