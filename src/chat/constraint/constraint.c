#include "chat/constraint/constraint.h"

#include <stdlib.h>

struct constraint *constraint_create(const struct token_trie *trie, const struct constraint_request *request,
                                     struct error *err)
{
    (void)trie;
    (void)request;
    error_record(err, ERROR_USAGE, "this build cannot constrain a reply; leave out the schema or the tool choice");
    return NULL;
}

void constraint_destroy(struct constraint *constraint)
{
    free(constraint);
}

struct guide constraint_guide(struct constraint *constraint)
{
    return (struct guide){.context = constraint};
}
