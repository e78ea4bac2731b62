/* Every setting of the program and the library. One table in option_table.c yields the parser, the environment
 * variables, --help, the reference and man pages, and completion. Text values are borrowed from whoever set them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The value of a whole-number option that is `auto` or was not given. */
#define OPTION_AUTO (-1)

enum { DEVICE_CPU = -2 }; /* beside CUDA ordinals from 0 */

#define MAX_STAGES 16

/* Ceilings on chunks are multiples of this, and so are automatic chunks that are not smaller. */
#define CHUNK_UNIT 256

/* One value for each stage, in the order of the layers. Empty if it is `auto` or was not given. */
struct stage_values {
    int64_t items[MAX_STAGES];
    int count;
};

struct layer_ranges {
    struct layer_range_option {
        int first, end;
    } items[MAX_STAGES];
    int count;
};

/* The values of a share that is no fraction. */
#define SHARE_AUTO (-1.0)
#define SHARE_OFF (-2.0)

enum { OPTION_LIST_LIMIT = 32, MAX_OPTIONS = 128 };

struct option_list {
    const char *items[OPTION_LIST_LIMIT];
    int count;
};

/* A real that was not given is NaN, and a whole number OPTION_AUTO, until the model's defaults fill them in. */
struct sampling {
    double temperature, top_p, min_p;
    double repeat_penalty, presence_penalty, frequency_penalty;
    int top_k, repeat_last_n;
    int64_t seed;
};

struct reply_options {
    struct sampling sampling;
    int max_tokens; /* or OPTION_AUTO */
    bool ignore_eos;
    struct option_list stops;
};

struct options {
    /* Loading a model */
    const char *model; /* a path to a GGUF file */
    struct stage_values devices, vram;
    struct stage_values layer_split; /* for each stage but the first */
    struct stage_values prefill_max; /* 0 for no ceiling */
    int threads;                     /* or OPTION_AUTO */
    int context;                     /* or OPTION_AUTO */
    int expert_cache;                /* slots, or OPTION_AUTO */
    int prefill;                     /* rows in a prompt chunk, or OPTION_AUTO */
    double cpu_share;                /* of a prompt's absent experts: a fraction, SHARE_AUTO or SHARE_OFF */
    int cpu_share_max;               /* only a chunk with fewer rows is shared */
    const char *kv;                  /* the type of the attention cache */
    const char *mtp;                 /* a path, "auto" or "off" */
    int spec;                        /* the most rows of one sequence in a window, or OPTION_AUTO; 1 for no drafts */
    int batch;                       /* sequences */
    size_t cache_ram;                /* for the conversation cache; SIZE_MAX for auto */
    const char *cache_dir;           /* or NULL */
    size_t cache_disk;
    const char *cpu_tier; /* NULL for the best that the CPU has */
    double link_limit;    /* GB/s; 0 for none */
    bool mmap_experts;
    bool exact;
    size_t prompt_tokens; /* no flag: a command that knows its prompt has it refused before the weights load */

    /* Stages in other processes */
    struct option_list remote_stages; /* on a driver, [HOST:]PORT for each of `remote_layers` */
    struct layer_ranges remote_layers;
    const char *stage_server; /* on a stage */
    struct layer_ranges stage_layers;
    const char *stage_key; /* or NULL */
    double stage_timeout;
    int loopback; /* the stage before the hop, or OPTION_AUTO for none */
    bool stage_plain, mpi;

    struct reply_options reply;

    /* Commands */
    const char *operand; /* the argument that is not an option */
    const char *prompt, *system, *text_file, *tokens_file, *out, *sublayers_file;
    const char *host, *bench_prompts, *bench_turns, *bench_shares, *type;
    const char *effort, *history, *format;
    size_t assumed_ram, assumed_vram, assumed_disk; /* 0 for what the machine has */
    const char *api_key, *api_key_file;
    struct option_list allowed_hosts, cors;
    int port, step, bench_tokens, rounds, warm_up, replay;
    bool draft, profile, raw, print_ids, no_special, no_bos;
    bool quiet, verbose, help;

    bool given[MAX_OPTIONS]; /* by row of the table */
};

/* Each option is in one group, and a command accepts a set of groups. */
enum option_group {
    OPTIONS_GENERAL = 1 << 0,
    OPTIONS_LOADING = 1 << 1,
    OPTIONS_REPLY = 1 << 2,
    OPTIONS_RUN = 1 << 3,
    OPTIONS_SERVE = 1 << 4,
    OPTIONS_LOGITS = 1 << 5,
    OPTIONS_TOKENIZE = 1 << 6,
    OPTIONS_BENCH = 1 << 7,
    OPTIONS_CONVERT = 1 << 8,
    OPTIONS_CHAT = 1 << 9,
    OPTIONS_STAGE = 1 << 10,
    OPTIONS_CLUSTER = 1 << 11,
    OPTIONS_DOCTOR = 1 << 12,
    OPTIONS_REFERENCE = 1 << 13,
};

enum option_kind {
    OPTION_SWITCH, /* bool */
    OPTION_TEXT,   /* const char *, which may be empty */
    OPTION_NAME,   /* const char *, which may not */
    OPTION_CHOICE, /* const char *: one of the words in `value`, which | separates */
    OPTION_LIST,   /* struct option_list: each use adds an item */
    OPTION_RANGE,  /* struct layer_ranges: each use adds one */
    OPTION_INT,    /* int */
    OPTION_AUTO_INT,
    OPTION_SEED,      /* int64_t */
    OPTION_REAL,      /* double */
    OPTION_SHARE,     /* double */
    OPTION_SIZE,      /* size_t */
    OPTION_AUTO_SIZE, /* size_t, which may be 0; SIZE_MAX for auto */

    /* struct stage_values, written with commas */
    OPTION_DEVICES,
    OPTION_SIZES,
    OPTION_LAYERS,
    OPTION_CEILINGS,
};

struct option_row {
    const char *name;
    const char *value; /* what help calls the value; NULL for a switch */
    size_t offset;     /* in struct options */
    const char *help;
    const char *initial;  /* the default, as a user would write it; NULL if it is unset */
    const char *variable; /* in the environment */
    const char *synonym;  /* another variable, which the first overrides */
    double low, high;     /* of a number */
    enum option_group group;
    enum option_kind kind;
    char letter;
    bool required; /* only for text */
};

/* Ends with a row that has no name. */
extern const struct option_row option_table[];

/* Sets every default. */
void options_init(struct options *options);

/* `label` is what the user called the option, for the error. A failure changes nothing. */
bool option_parse(const struct option_row *row, const char *label, const char *text, struct options *options,
                  struct error *err);

/* Sets the option of these groups that has this name, given without dashes. */
bool options_set(struct options *options, unsigned groups, const char *name, const char *text, struct error *err);

/* NULL if these groups have no such option. */
const struct option_row *option_find(unsigned groups, const char *name);

/* Whether the user set this option, even if only to its default. */
bool options_has(const struct options *options, const char *name);

/* An empty variable counts as absent. */
bool options_read_environment(struct options *options, unsigned groups, struct error *err);

/* Reads `--name value`, `--name=value`, `-x value` and at most one operand. Stops at --help. */
bool options_read_arguments(struct options *options, unsigned groups, int count, char *const *arguments,
                            struct error *err);

bool options_check_required(const struct options *options, unsigned groups, struct error *err);
