/* The web page, whose files the build copies from server/web/ into the program. */
#pragma once

#include "server/service.h"

struct web_file {
    const char *name, *text;
};

/* Ends with a file that has no name. */
extern const struct web_file web_files[];

/* NULL if no file is served at this path. */
const struct web_file *page_find(const char *path);

/* For a path that page_find knows. */
void page_answer(struct service *service, struct http_request *request);
