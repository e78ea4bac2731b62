/* Finds the target of a $ref within the document: by a JSON pointer, an anchor, or the $id of a part. Nothing is
 * fetched. */
#include <stdio.h>
#include <string.h>

#include "chat/constraint/compiler.h"
#include "chat/json_pointer.h"

/* Visiting one value of the document, in the region's steps. */
#define STEPS_PER_VALUE 20

/* The reference as an absolute URI, without an empty fragment. The base has no fragment. */
static const char *resolve(struct compiler *c, const char *base, const char *reference)
{
    const char *authority = strstr(base, "//"), *slash = strrchr(base, '/');
    size_t kept = slash ? (size_t)(slash + 1 - base) : 0;
    if (reference[strcspn(reference, ":/?#")] == ':')
        kept = 0;
    else if (*reference == '#' || !*reference)
        kept = strlen(base);
    else if (*reference == '/')
        kept = authority ? (size_t)(authority + 2 - base) + strcspn(authority + 2, "/") : 0;
    reference += strncmp(reference, "./", 2) == 0 ? 2 : 0;
    const size_t length = strlen(reference) - (*reference && reference[strlen(reference) - 1] == '#');
    char *uri = REGION_NEW(c->region, char, kept + length + 1);
    if (!uri)
        return "";
    snprintf(uri, kept + length + 1, "%.*s%s", (int)kept, base, reference);
    return uri;
}

static void give_name(struct compiler *c, const char *uri, const json_t *schema)
{
    if (!json_object_get(c->named, uri) && json_object_set(c->named, uri, (json_t *)schema) != 0)
        region_fail_for_memory(c->region);
}

/* Notes the names that a schema gives itself, and returns the base URI within it. */
static const char *index_names(struct compiler *c, const json_t *schema, const char *base)
{
    const char *id = json_string_value(json_object_get(schema, "$id"));
    if (!id && c->draft <= 4)
        id = json_string_value(json_object_get(schema, "id"));
    if (id) {
        const char *uri = resolve(c, base, id), *document = region_copy(c->region, uri, strcspn(uri, "#"));
        give_name(c, uri, schema);
        base = document ? document : base;
    }
    if (schema == c->root)
        give_name(c, base, schema);
    const char *anchor = json_string_value(json_object_get(schema, "$anchor"));
    if (anchor)
        give_name(c, json_string_value(compiler_own(c, json_sprintf("%s#%s", base, anchor))), schema);
    if (json_object_get(schema, "$ref"))
        compiler_remember(c, c->bases, schema, json_string(base));
    return base;
}

/* A pointer may lead anywhere, so every object counts as a schema. Nesting is bounded by the JSON parser. */
static void index_document(struct compiler *c, const json_t *value, const char *base)
{
    if (!region_spend(c->region, STEPS_PER_VALUE))
        return;
    if (json_is_object(value))
        base = index_names(c, value, base);
    for (void *at = json_object_iter((json_t *)value); at; at = json_object_iter_next((json_t *)value, at))
        if (!json_is_array(json_object_iter_value(at)) || strcmp(json_object_iter_key(at), "examples") != 0)
            index_document(c, json_object_iter_value(at), base);
    for (size_t i = 0; i < json_array_size(value); i++)
        index_document(c, json_array_get(value, i), base);
}

static const json_t *follow_pointer(struct compiler *c, const json_t *document, const char *fragment)
{
    char *copy = region_copy(c->region, fragment, strlen(fragment));
    return copy ? json_pointer_follow(document, copy) : NULL;
}

static const json_t *find(struct compiler *c, const json_t *schema, const char *reference)
{
    if (!json_object_size(c->named))
        index_document(c, c->root, "");
    const char *base = json_string_value(compiler_recall(c->bases, schema));
    const char *uri = resolve(c, base ? base : "", reference), *fragment = uri + strcspn(uri, "#");
    const json_t *target = json_object_get(c->named, uri);
    if (!target)
        target = follow_pointer(c, json_object_getn(c->named, uri, (size_t)(fragment - uri)), fragment);
    /* Many schemas give their parts an id as a label, and still point from the top. */
    return target ? target : follow_pointer(c, c->root, reference);
}

const json_t *reference_follow(struct compiler *c, const json_t *schema)
{
    const char *reference = json_string_value(keyword(c, schema, "$ref"));
    const json_t *target = reference ? compiler_recall(c->targets, schema) : NULL;
    if (!reference || target)
        return json_is_null(target) ? NULL : target;
    target = find(c, schema, reference);
    if (json_is_object(target) || json_is_boolean(target))
        return compiler_remember(c, c->targets, schema, json_incref((json_t *)target));
    keyword_report(c, schema, "$ref", "points to '%.100s', which is no schema in this document", reference);
    compiler_remember(c, c->targets, schema, json_null());
    return NULL;
}
