#include "chat/constraint/values.h"

bool values_equal(struct region *region, const json_t *a, const json_t *b)
{
    if (!b || !region_spend(region, 2 + json_string_length(a) / 16))
        return false;
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    if (json_typeof(a) != json_typeof(b) || !(json_is_array(a) || json_is_object(a)))
        return json_equal(a, b);
    bool equal = json_array_size(a) == json_array_size(b) && json_object_size(a) == json_object_size(b);
    for (size_t i = 0; equal && i < json_array_size(a); i++)
        equal = values_equal(region, json_array_get(a, i), json_array_get(b, i));
    for (void *at = json_object_iter((json_t *)a); equal && at; at = json_object_iter_next((json_t *)a, at))
        equal = values_equal(region, json_object_iter_value(at), json_object_get(b, json_object_iter_key(at)));
    return equal;
}
