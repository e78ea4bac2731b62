#include "cli/connect.h"

#include <stdio.h>

#include "base/printable.h"

/* OpenCode keeps this part of the context free for a reply. */
#define REPLY_SHARE 4

void connect_print_lines(const struct options *options, const char *url, int context)
{
    const bool locked = options->server.api_key || options->server.api_key_file;
    const char *key = locked ? "\"$STRATA_API_KEY\"" : "none";
    const struct printable word = shell_word(url);
    if (locked)
        fputs("\nThe commands below take the key from STRATA_API_KEY.\n", stderr);
    fprintf(stderr,
            "\nClaude Code:\n"
            "  ANTHROPIC_BASE_URL=%s ANTHROPIC_AUTH_TOKEN=%s \\\n"
            "    ANTHROPIC_MODEL=strata CLAUDE_CODE_MAX_CONTEXT_TOKENS=%d claude\n",
            word.text, key, context);
    fprintf(stderr,
            "\nCodex CLI:\n"
            "  codex -m strata -c model_provider=strata -c model_context_window=%d \\\n"
            "    -c 'model_providers.strata={name=\"Strata\",base_url=\"%s/v1\",wire_api=\"responses\"%s}'\n",
            context, url, locked ? ",env_key=\"STRATA_API_KEY\"" : "");
    fprintf(stderr,
            "\nOpenCode:\n"
            "  OPENCODE_CONFIG_CONTENT='{\"model\":\"strata/strata\",\"provider\":{\"strata\":{\n"
            "    \"npm\":\"@ai-sdk/openai-compatible\",\"options\":{\"baseURL\":\"%s/v1\"%s},\n"
            "    \"models\":{\"strata\":{\"limit\":{\"context\":%d,\"output\":%d}}}}}}' opencode\n",
            url, locked ? ",\"apiKey\":\"{env:STRATA_API_KEY}\"" : "", context, context / REPLY_SHARE);
    fprintf(stderr, "\nAider:\n  OPENAI_API_BASE=%s/v1 OPENAI_API_KEY=%s aider --model openai/strata\n", word.text,
            key);
    fprintf(stderr, "\nOpen WebUI, Cline and others: add an OpenAI-compatible provider at %s/v1\n", url);
    fprintf(stderr, "\nTo chat and to watch the engine, open %s in a browser. Ctrl-C stops the server.\n\n", url);
}
