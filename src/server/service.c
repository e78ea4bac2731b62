#include "server/service.h"

#include <string.h>

#include "base/path.h"
#include "server/api/fields.h"

bool service_attach(struct service *service, struct engine *engine, struct error *err)
{
    const struct engine_info *info = service->info = engine_info(engine);
    service->tokenizer = engine_tokenizer(engine, err);
    service->trie = service->tokenizer ? token_trie_open(service->tokenizer, info->vocabulary, err) : NULL;
    if (!service->trie)
        return false;
    chat_template_open(&service->template, info->gguf, service->tokenizer, &service->template_failure);
    service->loaded = time(NULL);
    identity_start(info->identity);
    const char *name = path_last_part(gguf_path(info->gguf));
    service->model_name = fields_any_text(name, strlen(name));
    return service->model_name || error_no_memory(err, "the model's name");
}

void service_detach(struct service *service)
{
    token_trie_close(service->trie);
    json_decref(service->model_name);
}
