#include "server/api/settings.h"

#include <limits.h>

#include "base/numbers.h"
#include "server/api/fields.h"

/* These give a new reference to a schema, or leave `*schema` NULL for a field that asks for none. */
typedef bool schema_fn(struct reader *reader, json_t *field, json_t **schema, struct error *err);

static bool any_object(json_t **schema, struct error *err)
{
    *schema = json_pack("{s:s}", "type", "object");
    return *schema || error_no_memory(err, "the schema");
}

/* {type: "text", "json_object" or "json_schema"}, with the schema in it or in its json_schema. */
static bool read_format(struct reader *reader, json_t *format, json_t **schema, struct error *err)
{
    if (fields_is(format, "type", "text"))
        return true;
    const json_t *holder = fields_get(format, "json_schema") ? fields_get(format, "json_schema") : format;
    const bool is_object = fields_is(format, "type", "json_object");
    if (is_object || fields_is(format, "type", "json_schema") || !fields_get(format, "type"))
        *schema = json_incref(fields_get(holder, "schema"));
    if (json_string_length(fields_get(holder, "description")))
        reader_leave_out(reader, "the format's field", "description");
    if (is_object && !*schema)
        return any_object(schema, err);
    return *schema || error_set(err, ERROR_USAGE, "its type must be text, json_object, or json_schema with a schema");
}

static bool read_bare_schema(struct reader *reader, json_t *field, json_t **schema, struct error *err)
{
    *schema = json_is_string(field)
                  ? fields_parse_object(json_string_value(field), json_string_length(field), &reader->json_room)
                  : json_incref(field);
    return *schema || error_set(err, ERROR_USAGE, "it must be a schema, or the JSON text of one");
}

static bool read_object_switch(struct reader *reader, json_t *field, json_t **schema, struct error *err)
{
    (void)reader;
    return json_is_false(field) || any_object(schema, err);
}

bool settings_read_schema(struct reader *reader, const json_t *body, struct error *err)
{
    static const struct {
        const char *name;
        schema_fn *read;
    } spellings[] = {
        {"json_schema", read_bare_schema},
        {"guided_json", read_bare_schema},
        {"structured_outputs.json", read_bare_schema},
        {"structured_outputs.json_object", read_object_switch},
        {"response_format", read_format},
        {"text.format", read_format},
        {"output_config.format", read_format},
        {"output_format", read_format},
    };
    json_t **kept = &reader->conversation->schema;
    json_decref(*kept);
    *kept = NULL;
    const char *giver = NULL;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        json_t *field = fields_get(body, spellings[i].name), *schema = NULL;
        if (field && !spellings[i].read(reader, field, &schema, err)) {
            error_prefix(err, spellings[i].name);
            return false;
        }
        if (schema && !giver) {
            *kept = schema;
            giver = spellings[i].name;
        } else if (schema) {
            const bool same = json_equal(schema, *kept);
            json_decref(schema);
            if (!same)
                return error_set(err, ERROR_USAGE, "both %s and %s give a schema; send one of them", giver,
                                 spellings[i].name);
        }
    }
    return true;
}

static bool read_efforts(const json_t *body, struct conversation *conversation, struct error *err)
{
    static const char *const names[] = {"chat_template_kwargs.reasoning_effort", "reasoning.effort",
                                        "reasoning_effort"};
    const char *word;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!fields_read_text(body, names[i], &word, err))
            return false;
        if (word) { /* a level that is unknown, as clients coin them, is left to the template */
            conversation->thinking = THINKING_ON;
            conversation_set_effort(conversation, word);
        }
    }
    /* Anthropic's effort does not turn thinking on. */
    if (!fields_read_text(body, "output_config.effort", &word, err))
        return false;
    if (word)
        conversation_set_effort(conversation, word);
    return true;
}

static bool read_budgets(const json_t *body, struct conversation *conversation, struct error *err)
{
    static const char *const names[] = {"reasoning.max_tokens",  "reasoning_budget",       "thinking_budget",
                                        "thinking_token_budget", "thinking.budget_tokens", "thinking_budget_tokens"};
    int budget = -1;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!fields_read_integer(body, names[i], -1, INT_MAX, &budget, err))
            return false;
    if (budget >= 0) {
        conversation->limits_thinking = true;
        conversation->thinking_budget = budget;
    }
    return true;
}

bool settings_read_thinking(const json_t *body, struct conversation *conversation, struct error *err)
{
    static const char *const switches[] = {"chat_template_kwargs.enable_thinking", "enable_thinking",
                                           "reasoning.enabled"};
    json_t *variables;
    if (!fields_read(body, "chat_template_kwargs", JSON_OBJECT, &variables, err))
        return false;
    conversation->variables = variables ? variables : conversation->variables;
    bool mentioned = fields_get(body, "thinking"), off = fields_is(body, "thinking.type", "disabled");
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        bool on = true;
        if (!fields_read_bool(body, switches[i], &on, err))
            return false;
        mentioned |= fields_get(body, switches[i]) != NULL;
        off |= !on;
    }
    if (mentioned)
        conversation->thinking = THINKING_ON;
    if (!read_efforts(body, conversation, err) || !read_budgets(body, conversation, err))
        return false;
    if (off)
        conversation->thinking = THINKING_OFF;
    return true;
}

bool settings_read_turn(const json_t *body, struct conversation *conversation, struct error *err)
{
    bool parallel = !conversation->one_call, opens_turn = true;
    if (!fields_read_bool(body, "parallel_tool_calls", &parallel, err) ||
        !fields_read_bool(body, "add_generation_prompt", &opens_turn, err) ||
        !fields_read_bool(body, "continue_final_message", &conversation->continues, err))
        return false;
    conversation->one_call = !parallel;
    conversation->no_generation_prompt = !opens_turn && !conversation_opening(conversation);
    return !json_is_true(fields_get(body, "continue_final_message")) || conversation_opening(conversation) ||
           error_set(err, ERROR_USAGE, "continue_final_message needs a last message of the assistant, without calls");
}
