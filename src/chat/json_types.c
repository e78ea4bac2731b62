#include "chat/json_types.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

const unsigned json_kinds[6] = {TYPE_NULL, TYPE_BOOLEAN, TYPE_NUMBER, TYPE_STRING, TYPE_ARRAY, TYPE_OBJECT};

unsigned types_named(const json_t *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } types[] = {{"null", TYPE_NULL},   {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER}, {"string", TYPE_STRING},
                 {"array", TYPE_ARRAY}, {"number", TYPE_NUMBER},   {"object", TYPE_OBJECT}};
    for (size_t i = 0; json_is_string(name) && i < COUNT_OF(types); i++)
        if (strcmp(json_string_value(name), types[i].name) == 0)
            return types[i].types;
    return 0;
}

unsigned type_of_value(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) == floor(json_number_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    if (json_is_boolean(value) || json_is_null(value))
        return json_is_null(value) ? TYPE_NULL : TYPE_BOOLEAN;
    return json_is_string(value) ? TYPE_STRING : json_is_array(value) ? TYPE_ARRAY : TYPE_OBJECT;
}
