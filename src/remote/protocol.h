/* What a coordinator and a stage say to each other; docs/clusters.md has the outline. Any change here needs a new
 * version.
 */
#pragma once

#include "stage/stage.h"

#define PROTOCOL_MAGIC "SLNK"
#define PROTOCOL_VERSION 7

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are sent as they lie in memory");

enum packet_kind {
    PACKET_HELLO = 1, /* the stage's greeting */
    PACKET_WELCOME,   /* the coordinator's; it opens the session if the two agree */
    PACKET_PULSE,
    PACKET_READY, /* the stage has loaded its layers */
    PACKET_DATA,  /* the next bytes of the requests or of the replies */

    /* Each ends the session, and holds the reason as text. */
    PACKET_HANG_UP,
    PACKET_STALLED,
    PACKET_FAREWELL,
};

/* The first two fields are the same in every version. */
struct packet_header {
    char magic[4];
    uint32_t version;
    uint32_t kind;
    uint32_t serial;  /* counts a session's packets in each direction, so that a lost one shows */
    uint64_t session; /* the stage draws a new one each time that it dials */
};

/* What must be the same along a pipeline. A stage leaves open, as zero, whatever its own options do not say. */
struct shared_settings {
    char kv[8];
    int32_t context, sequences, spec_rows;
    struct shared_rope { /* the flags, which are zero on a coordinator too unless it was given them */
        char scaling[8];
        uint32_t factor_bits; /* of a float, so that settings can be compared as bytes */
        int32_t original_context;
    } rope;

    /* Only the coordinator says these. */
    int32_t chunk, chunk_is_given;
    int32_t timeout_ms;
};

struct greeting {
    uint8_t model[16]; /* zero from a stage that has none yet, and only asks for the coordinator's greeting */
    char model_name[128];
    int32_t first_layer, end_layer; /* both 0 if a stage takes any, or a coordinator has not chosen yet */
    uint64_t ram, vram;             /* that a stage can give */
    uint64_t model_bytes;           /* of its first file, which spares a stage reading other models */
    char hub_name[256];             /* OWNER/REPO:QUANT if the coordinator has downloaded it, or empty */
    struct shared_settings settings;
};

enum rpc_kind {
    RPC_RUN = 1,   /* each segment's tokens and the residual follow; the reply is a summary and the residual */
    RPC_COMMIT,    /* of each segment's `rows` */
    RPC_TRUNCATE,  /* to the segment's `rows` */
    RPC_SAVE,      /* keeps a checkpoint of the first `rows` that the segment's sequence holds */
    RPC_HOLDS,     /* the segment's tokens follow; the reply is an int32_t, 1 if it has a checkpoint of them */
    RPC_RESTORE,   /* the segment's tokens follow */
    RPC_CPU_SHARE, /* sets it */
    RPC_ECHO,      /* ECHO_BYTES follow, and are the reply */
    RPC_REPORT,    /* the reply is a summary with a report */
};

#define ECHO_BYTES (256 << 10)

/* Calls without a reply cost no round trip. A stage that cannot do one hangs up. */
struct rpc {
    uint32_t kind;
    int32_t count; /* of the segments */
    struct rpc_segment {
        int32_t sequence, position, rows;
    } segments[MAX_DECODE_ROWS];
    int32_t is_prefill, tentative;
    int32_t upcoming; /* tokens that are sent after the only segment's */
    int32_t snapshot_count, snapshots[MAX_SNAPSHOTS];
    float cpu_share;
};

struct summary {
    struct expert_counts counts;
    uint16_t decode_differs, has_tiles; /* as in struct rounding */
    uint32_t has_report;                /* then a struct stage_report follows, and the heat of each expert */
    struct kv_capacity capacity;
};

_Static_assert(sizeof(struct packet_header) == 24 && sizeof(struct greeting) == 480 && sizeof(struct rpc) == 252 &&
                   sizeof(struct summary) == 104 && sizeof(struct stage_report) == 72,
               "a change of these needs a new PROTOCOL_VERSION");
