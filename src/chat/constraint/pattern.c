#include "chat/constraint/pattern.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"

#define MAX_NESTING 32
#define MAX_REPEAT 100000
#define MAX_DIGIT_RUNS 128
#define AFTER_DIGITS 0x20000

#define SYNTAX "a syntax error"

struct parser {
    struct region *region;
    const char *at, *end;
    int nesting;
    bool negated;   /* the string must not match the pattern */
    bool forbidden; /* nor the part that is being read */
    const char *problem;
    struct expression spare; /* handed out once the region has failed */
};

/* Sorted pairs of first and last characters, ended by 0. */
static const uint32_t digits[] = {'0', '9', 0};
static const uint32_t word[] = {'0', '9', 'A', 'Z', '_', '_', 'a', 'z', 0};
static const uint32_t line_ends[] = {'\n', '\n', '\r', '\r', 0x2028, 0x2029, 0};

/* Without U+FEFF, which only ECMA-262 takes for a space. */
static const uint32_t spaces[] = {'\t',   '\r',   ' ',    ' ',    0xA0,   0xA0,   0x1680, 0x1680, 0x2000, 0x200A,
                                  0x2028, 0x2029, 0x202F, 0x202F, 0x205F, 0x205F, 0x3000, 0x3000, 0};

/* Python's and Rust's classes hold more than ECMA-262's. Where a string must stay out of a class, it stays out of all
 * that these cover, so that every validator agrees. */
static const uint32_t any_word[] = {'0',    '9',    'A',    'Z',     '_',     '_',      'a',    'z',
                                    0xAA,   0x1FFF, 0x2070, 0x218F,  0x2460,  0x24FF,   0x2776, 0x2793,
                                    0x2C00, 0x2FFF, 0x3005, 0x1F10F, 0x1FBF0, 0x10FFFE, 0};
static const uint32_t any_spaces[] = {'\t',   '\r',   0x1C,   ' ',    0x85,   0x85,   0xA0,   0xA0,
                                      0x1680, 0x1680, 0x2000, 0x200A, 0x2028, 0x2029, 0x202F, 0x202F,
                                      0x205F, 0x205F, 0x3000, 0x3000, 0xFEFF, 0xFEFF, 0};
static const uint32_t newline[] = {'\n', '\n', 0};

/* Skips the rest, which ends every loop. */
static void give_up(struct parser *p, const char *problem)
{
    p->problem = p->problem ? p->problem : problem;
    p->at = p->end;
}

static bool sees(const struct parser *p, const char *text)
{
    return (size_t)(p->end - p->at) >= strlen(text) && memcmp(p->at, text, strlen(text)) == 0;
}

static bool take(struct parser *p, const char *text)
{
    const bool seen = sees(p, text);
    p->at += seen ? strlen(text) : 0;
    return seen;
}

static uint32_t take_character(struct parser *p)
{
    utf8proc_int32_t character;
    const utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)p->at, p->end - p->at, &character);
    if (size <= 0) {
        give_up(p, SYNTAX);
        return 0;
    }
    p->at += size;
    return (uint32_t)character;
}

static struct expression *create(struct parser *p, enum expression_kind kind)
{
    struct expression *expression = REGION_NEW(p->region, struct expression, 1);
    if (!expression) {
        give_up(p, "too many parts");
        return &p->spare;
    }
    expression->kind = kind;
    return expression;
}

static void adopt(struct expression *parent, struct expression *child)
{
    child->sibling = parent->children;
    parent->children = child;
}

static void add_span(struct parser *p, struct expression *set, uint32_t first, uint32_t last)
{
    struct span *span = REGION_NEW(p->region, struct span, 1);
    if (span) {
        *span = (struct span){first, last, set->spans};
        set->spans = span;
    }
}

static void add_class(struct parser *p, struct expression *set, const uint32_t *pairs, bool negated)
{
    uint32_t after = 0;
    for (; *pairs; after = pairs[1] + 1, pairs += 2)
        add_span(p, set, negated ? after : pairs[0], negated ? pairs[0] - 1 : pairs[1]);
    if (negated)
        add_span(p, set, after, LAST_CHARACTER);
}

static bool is_digit(uint32_t character)
{
    return utf8proc_category((utf8proc_int32_t)character) == UTF8PROC_CATEGORY_ND;
}

/* The digits of all scripts come in runs of ten or more, so a look at every tenth character finds them. */
static void add_any_digits(struct parser *p, struct expression *set, bool negated)
{
    uint32_t pairs[2 * MAX_DIGIT_RUNS + 1] = {0};
    region_spend(p->region, AFTER_DIGITS / 10);
    for (uint32_t at = 0, *pair = pairs; at < AFTER_DIGITS && pair < pairs + 2 * MAX_DIGIT_RUNS; at += 10) {
        if (!is_digit(at))
            continue;
        for (pair[0] = at; is_digit(pair[0] - 1);)
            pair[0]--;
        while (is_digit(at + 1))
            at++;
        pair[1] = at;
        pair += 2;
    }
    add_class(p, set, pairs, negated);
}

/* Returns a bit for the class, or 0 if there is none. The bit of its opposite is three places higher. */
static unsigned take_class_escape(struct parser *p, struct expression *set)
{
    if (p->end - p->at < 2 || p->at[0] != '\\' || !strchr("dwsDWS", p->at[1]))
        return 0;
    const int letter = (unsigned char)p->at[1], lower = tolower(letter);
    const bool opposite = letter != lower, avoided = p->forbidden ^ set->negated ^ opposite;
    if (avoided && lower == 'd')
        add_any_digits(p, set, opposite);
    else if (avoided)
        add_class(p, set, lower == 'w' ? any_word : any_spaces, opposite);
    else
        add_class(p, set, lower == 'd' ? digits : lower == 'w' ? word : spaces, opposite);
    p->at += 2;
    return (lower == 'd' ? 1U : lower == 'w' ? 2U : 4U) << 3 * opposite;
}

static uint32_t take_hex(struct parser *p, int count)
{
    uint32_t value = 0;
    while (count--) {
        const uint32_t digit = take_character(p);
        if (digit > 'f' || !isxdigit((int)digit))
            give_up(p, SYNTAX);
        value = value * 16 + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10) % 16;
    }
    return value;
}

static uint32_t take_literal(struct parser *p)
{
    static const char letters[] = "tnvfr";
    if (!take(p, "\\"))
        return take_character(p);
    const uint32_t character = take_character(p);
    if (character > 'z' || !isalnum((int)character))
        return character;
    if (character == 'x' || character == 'u')
        return take_hex(p, character == 'x' ? 2 : 4);
    if (strchr(letters, (int)character))
        return '\t' + (uint32_t)(strchr(letters, (int)character) - letters);
    if (character != '0')
        give_up(p, "a word boundary, a back-reference, a Unicode property or an unknown escape");
    return 0;
}

static void parse_brackets(struct parser *p, struct expression *set)
{
    set->negated = take(p, "^");
    unsigned classes = 0;
    while (!p->problem && !take(p, "]")) {
        const unsigned class = take_class_escape(p, set);
        classes |= class;
        if (class)
            continue;
        const uint32_t first = take_literal(p);
        uint32_t last = first;
        if (!sees(p, "-]") && take(p, "-")) {
            if (take_class_escape(p, set))
                add_span(p, set, '-', '-');
            else
                last = take_literal(p);
        }
        if (last < first)
            give_up(p, SYNTAX);
        add_span(p, set, first, last);
    }
    if (classes & classes >> 3) /* as in [\s\S] */
        add_span(p, set, 0, LAST_CHARACTER);
}

static struct expression *parse_choice(struct parser *p);

/* From after the opening to after the closing parenthesis. */
static struct expression *parse_group(struct parser *p)
{
    if (++p->nesting > MAX_NESTING)
        give_up(p, "too many nested groups");
    struct expression *inner = parse_choice(p);
    p->nesting--;
    if (!take(p, ")"))
        give_up(p, SYNTAX);
    return inner;
}

static void skip_group_prefix(struct parser *p)
{
    if (sees(p, "?=") || sees(p, "?!") || sees(p, "?<=") || sees(p, "?<!")) {
        give_up(p, "a lookbehind, or a lookahead that does not follow the opening ^");
    } else if (take(p, "?<") || take(p, "?P<")) {
        while (!p->problem && !take(p, ">"))
            take_character(p);
    } else if (!take(p, "?:") && sees(p, "?")) {
        give_up(p, "flags");
    }
}

/* UNLIMITED if no number is there. */
static uint32_t take_count(struct parser *p)
{
    const char *first = p->at;
    uint32_t count = 0;
    for (; p->at < p->end && isdigit((unsigned char)*p->at); p->at++)
        count = MIN(count * 10 + (uint32_t)(*p->at - '0'), MAX_REPEAT);
    return p->at > first ? count : UNLIMITED;
}

static bool take_quantifier(struct parser *p, uint32_t *least, uint32_t *most)
{
    const char *start = p->at;
    *least = sees(p, "+");
    *most = sees(p, "?") ? 1 : UNLIMITED;
    if (take(p, "*") || take(p, "+") || take(p, "?"))
        return true;
    if (take(p, "{") && (*least = take_count(p)) != UNLIMITED) {
        *most = take(p, ",") ? take_count(p) : *least;
        if (take(p, "}"))
            return true;
    }
    p->at = start; /* a brace that opens no quantifier is itself */
    return false;
}

/* Python's $ also matches before a last newline. */
static struct expression *create_end(struct parser *p)
{
    if (!p->forbidden)
        return create(p, EXPRESSION_END);
    struct expression *series = create(p, EXPRESSION_SERIES), *maybe = create(p, EXPRESSION_REPEAT);
    struct expression *set = create(p, EXPRESSION_SET);
    add_class(p, set, newline, false);
    maybe->most = 1;
    adopt(maybe, set);
    adopt(series, maybe);
    adopt(series, create(p, EXPRESSION_END));
    return series;
}

static struct expression *parse_atom(struct parser *p)
{
    if (take(p, "(")) {
        skip_group_prefix(p);
        return parse_group(p);
    }
    if (take(p, "^"))
        return create(p, EXPRESSION_START);
    if (take(p, "$"))
        return create_end(p);
    struct expression *set = create(p, EXPRESSION_SET);
    uint32_t least, most;
    if (take_quantifier(p, &least, &most)) { /* with nothing to repeat */
        give_up(p, SYNTAX);
    } else if (take(p, "[")) {
        parse_brackets(p, set);
    } else if (take(p, ".")) {
        add_class(p, set, p->forbidden ? newline : line_ends, true);
    } else if (!take_class_escape(p, set)) {
        const uint32_t character = take_literal(p);
        add_span(p, set, character, character);
    }
    return set;
}

static struct expression *parse_repeat(struct parser *p)
{
    struct expression *atom = parse_atom(p);
    uint32_t least, most;
    if (!take_quantifier(p, &least, &most))
        return atom;
    take(p, "?"); /* laziness does not change whether there is a match */
    if (most < least)
        give_up(p, SYNTAX);
    struct expression *repeat = create(p, EXPRESSION_REPEAT);
    repeat->least = least;
    repeat->most = most;
    adopt(repeat, atom);
    return repeat;
}

static struct expression *parse_choice(struct parser *p)
{
    struct expression *choice = create(p, EXPRESSION_CHOICE);
    do {
        struct expression *series = create(p, EXPRESSION_SERIES);
        while (p->at < p->end && !sees(p, "|") && !sees(p, ")"))
            adopt(series, parse_repeat(p));
        adopt(choice, series);
    } while (take(p, "|"));
    return choice;
}

static const struct condition *add_condition(struct parser *p, struct expression *expression, bool anchored,
                                             bool is_first, const struct condition *next)
{
    struct expression *series = create(p, EXPRESSION_SERIES);
    if (anchored)
        adopt(series, create(p, EXPRESSION_START));
    adopt(series, expression);
    struct condition *condition = REGION_NEW(p->region, struct condition, 1);
    if (condition)
        *condition = (struct condition){series, p->forbidden, p->negated && !is_first, next};
    else
        give_up(p, "too many parts");
    return condition;
}

const char *pattern_parse(struct region *region, const char *text, bool negated, const struct condition **conditions)
{
    struct parser p = {region, text, text + strlen(text), .negated = negated};
    const struct condition *list = *conditions;
    const bool looks_ahead = (sees(&p, "^(?=") || sees(&p, "^(?!")) && take(&p, "^");
    while (looks_ahead && (take(&p, "(?=") || take(&p, "(?!"))) {
        p.forbidden = (p.at[-1] == '!') != negated;
        list = add_condition(&p, parse_group(&p), true, list == *conditions, list);
    }
    p.forbidden = negated;
    struct expression *choice = parse_choice(&p);
    if (p.at < p.end)
        give_up(&p, SYNTAX);
    if (looks_ahead && choice->children->sibling)
        give_up(&p, "a lookahead in only one of its alternatives");
    list = add_condition(&p, choice, looks_ahead, list == *conditions, list);
    if (!p.problem)
        *conditions = list;
    return p.problem;
}
