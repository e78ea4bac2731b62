#include "cli/chat_input.h"

#include <errno.h>
#include <histedit.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "base/terminal.h"
#include "base/text_file.h"
#include "cli/chat_history.h"
#include "cli/input.h"
#include "cli/interrupt.h"
#include "cli/output.h"

/* A terminal that is asked to puts marks around pasted text, so that its newlines are not taken for Enter. */
#define MARK_PASTES "\033[?2004h"
#define STOP_MARKING_PASTES "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"

struct chat_input {
    EditLine *editor; /* NULL on a pipe */
    struct chat_history history;
};

static char *prompt(EditLine *editor)
{
    (void)editor;
    return "> ";
}

static unsigned char insert_newline(EditLine *editor, wint_t key)
{
    (void)key;
    return el_insertstr(editor, "\n") == 0 ? CC_REFRESH : CC_ERROR;
}

/* While editing, Ctrl-C is a key: a signal that came just before the editor's read would go unnoticed. */
static unsigned char drop_line(EditLine *editor, wint_t key)
{
    (void)key;
    atomic_store(&interrupt_received, true);
    el_push(editor, "\n");
    return CC_NORM;
}

static unsigned char insert_paste(EditLine *editor, wint_t key)
{
    (void)key;
    const size_t mark_bytes = sizeof PASTE_END - sizeof(wchar_t);
    struct buffer text = {0}; /* of wide characters */
    bool inserted = false;
    for (wchar_t character; el_wgetc(editor, &character) == 1;) {
        if (character == L'\0') /* The editor would take it for the end of the text. */
            continue;
        buffer_append(&text, character == L'\r' ? L"\n" : &character, sizeof character);
        if (text.failed)
            break;
        if (text.length >= mark_bytes && memcmp(text.data + text.length - mark_bytes, PASTE_END, mark_bytes) == 0) {
            memset(text.data + text.length - mark_bytes, 0, sizeof character);
            inserted = el_winsertstr(editor, (const wchar_t *)text.data) == 0;
            break;
        }
    }
    buffer_free(&text);
    return inserted ? CC_REFRESH : CC_ERROR;
}

static bool open_editor(struct chat_input *input, const char *history_option)
{
    /* In another locale the editor would drop whatever is not ASCII. */
    terminal_use_utf8();
    if (chat_history_open(&input->history, history_option))
        input->editor = el_init("strata", stdin, stderr, stderr);
    if (!input->editor)
        return false;
    el_set(input->editor, EL_HIST, history, input->history.messages);
    el_set(input->editor, EL_PROMPT, prompt);
    el_set(input->editor, EL_SIGNAL, 1);
    el_set(input->editor, EL_EDITOR, "emacs");
    el_set(input->editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(input->editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(input->editor, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_source(input->editor, NULL);
    /* The narrow call would leak these texts. */
    el_wset(input->editor, EL_ADDFN, L"insert-newline", L"Start a new line of the message", insert_newline);
    el_wset(input->editor, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
    el_wset(input->editor, EL_ADDFN, L"drop-line", L"Start the message again", drop_line);
    el_set(input->editor, EL_SETTY, "-d", "-intr", NULL);
    el_set(input->editor, EL_BIND, "^C", "drop-line", NULL);
    el_set(input->editor, EL_BIND, "\033\n", "insert-newline", NULL);
    el_set(input->editor, EL_BIND, "\033\r", "insert-newline", NULL);
    el_set(input->editor, EL_BIND, PASTE_START, "insert-paste", NULL);
    return true;
}

struct chat_input *chat_input_open(const char *history, struct error *err)
{
    struct chat_input *input = calloc(1, sizeof *input);
    if (input && (!is_terminal(stdin) || !is_terminal(stderr) || open_editor(input, history)))
        return input;
    chat_input_close(input);
    (void)error_no_memory(err, "the line editor");
    return NULL;
}

void chat_input_close(struct chat_input *input)
{
    if (input && input->editor) {
        output_control(stderr, STOP_MARKING_PASTES);
        el_end(input->editor);
    }
    if (input)
        chat_history_close(&input->history);
    free(input);
}

bool chat_input_is_terminal(const struct chat_input *input)
{
    return input->editor != NULL;
}

/* Each of these appends a line with its newline, or nothing at the end of the input. */

static bool read_edited(struct chat_input *input, struct buffer *line)
{
    output_control(stderr, MARK_PASTES); /* each time, since a shell may have had the terminal meanwhile */
    atomic_store(&interrupt_received, false);
    interrupt_catch(SIGINT);
    int count;
    const char *text = el_gets(input->editor, &count);
    if (atomic_load(&interrupt_received)) {
        fputs("Not sent. Ctrl-D leaves.\n", stderr);
        buffer_append_text(line, "\n");
    } else if (text) {
        buffer_append_text(line, text);
    } else {
        fputc('\n', stderr);
    }
    return count >= 0 || line->length;
}

static bool read_piped(struct buffer *line)
{
    for (int byte = 0; byte != '\n' && line->length <= MOST_PROMPT_BYTES && (byte = getchar()) != EOF;)
        buffer_append(line, &(char){(char)byte}, 1);
    buffer_drop_byte_order_mark(line);
    return !ferror(stdin);
}

bool chat_input_read(struct chat_input *input, struct buffer *message, struct error *err)
{
    do {
        message->length = 0;
        if (!(input->editor ? read_edited(input, message) : read_piped(message)))
            return error_set(err, ERROR_IO, "cannot read standard input: %s", strerror(errno));
        if (message->failed)
            return error_no_memory(err, "the message");
        if (message->length > MOST_PROMPT_BYTES)
            return error_set(err, ERROR_USAGE, "the message is longer than the limit of %zu MiB; shorten it",
                             MOST_PROMPT_BYTES / MIB);
        if (!text_check("standard input", message, err))
            return false;
        if (!message->length)
            return true;
    } while (strspn(message->data, " \t\r\n") == message->length);
    while (message->data[message->length - 1] == '\n' || message->data[message->length - 1] == '\r')
        message->data[--message->length] = '\0';
    if (input->editor)
        chat_history_add(&input->history, message->data);
    return true;
}
