/* Follows a reply's Markdown as it is written, to tell whether what comes next is only being quoted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* From the least to the most likely to be a quotation. A stream cannot know yet whether a mark will be closed. */
enum quoting {
    QUOTING_NONE,
    QUOTING_SPAN,   /* after a backtick, which may be stray */
    QUOTING_LIKELY, /* in a fence, which may have been left open, or after a quotation mark */
    QUOTING_SURE,   /* on the first line of a fence, in a block quote, or in indented code */
};

/* Start from {0}. */
struct markdown {
    int fences; /* that are open: a model that shows Markdown nests them */
    char fence_mark;
    size_t fence_length;
    bool fence_is_empty;
    size_t span; /* the backticks that opened a code span, or 0 */
    bool after_blank_line;
    uint32_t tail; /* the last bytes, the newest lowest */

    struct markdown_line {
        size_t indent;
        bool begun;    /* it has more than white space */
        bool has_text; /* and more than the marks of a list */
        bool quoted;
        char run_mark; /* it ends in `run` backticks or tildes */
        size_t run;
        char fence_mark; /* it may be a fence of `fence_length` of these */
        size_t fence_length;
        bool fence_has_info, fence_follows_text;
    } line;
};

void markdown_follow(struct markdown *markdown, const char *text, size_t length);
enum quoting markdown_quoting(const struct markdown *markdown);
