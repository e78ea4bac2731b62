/* The input's first line has a d or an s if packets for a coordinator or a stage follow (remote_packets.c).
 * Otherwise requests follow (remote_calls.c), for a stage that is recurrent if the line has an r. */
#include "fuzz_remote.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct gguf_string lines = {(const char *)data, size};
    const struct gguf_string settings = take_until(&lines, "\n");
    if (has_letter(settings, 'd') || has_letter(settings, 's'))
        fuzz_packets(has_letter(settings, 'd') ? ROLE_COORDINATOR : ROLE_STAGE, lines);
    else
        fuzz_requests(has_letter(settings, 'r'), lines);
    return 0;
}
