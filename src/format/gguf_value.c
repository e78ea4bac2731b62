#include "format/gguf.h"

#include <string.h>

size_t gguf_number_bytes(enum gguf_type type)
{
    static const uint8_t bytes[] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4,
        [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_U64] = 8,  [GGUF_I64] = 8, [GGUF_F64] = 8,
    };
    return bytes[type];
}

/* Little-endian, so the bytes of a narrow unsigned number also read as `bits`. */
union number {
    int64_t bits;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    float f32;
    double f64;
};

static bool read_number(const struct gguf_value *value, size_t index, union number *out)
{
    if (!value || !value->numbers || index >= value->count)
        return false;
    const size_t bytes = gguf_number_bytes(value->type);
    out->bits = 0;
    memcpy(out, value->numbers + index * bytes, bytes);
    return true;
}

bool gguf_integer(const struct gguf_value *value, size_t index, int64_t *out)
{
    union number number;
    if (!read_number(value, index, &number))
        return false;
    const enum gguf_type type = value->type;
    if (type == GGUF_F32 || type == GGUF_F64 || (type == GGUF_U64 && number.bits < 0))
        return false;
    *out = type == GGUF_I8 ? number.i8 : type == GGUF_I16 ? number.i16 : type == GGUF_I32 ? number.i32 : number.bits;
    return true;
}

bool gguf_real(const struct gguf_value *value, size_t index, double *out)
{
    union number number;
    int64_t integer;
    if (!read_number(value, index, &number))
        return false;
    if (value->type == GGUF_F32)
        *out = number.f32;
    else if (value->type == GGUF_F64)
        *out = number.f64;
    else
        *out = gguf_integer(value, index, &integer) ? (double)integer : (double)(uint64_t)number.bits;
    return true;
}

bool gguf_text(const struct gguf_value *value, size_t index, struct gguf_string *out)
{
    if (!value || !value->strings || index >= value->count)
        return false;
    *out = value->strings[index];
    return true;
}

bool gguf_string_equals(struct gguf_string string, const char *text)
{
    return string.length == strlen(text) && (string.length == 0 || memcmp(string.data, text, string.length) == 0);
}
