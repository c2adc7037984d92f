/* What each element type is. */
#ifndef MLA_BASE_TYPE_H
#define MLA_BASE_TYPE_H

#include "base/base.h"
#include "mulacc/tensor.h"

/* 0 for a code that is no element type. */
static inline int type_bits(mulacc_type type) {
    static const uint8_t bits[] = {
        [MULACC_F32] = 32, [MULACC_F64] = 64, [MULACC_BF16] = 16, [MULACC_F16] = 16,
        [MULACC_S8] = 8,   [MULACC_U8] = 8,   [MULACC_S32] = 32,  [MULACC_TF32] = 32,
        [MULACC_S4] = 4,   [MULACC_U4] = 4,   [MULACC_CF32] = 64, [MULACC_CF64] = 128,
        [MULACC_S64] = 64};
    return type > 0 && type < COUNT(bits) ? bits[type] : 0;
}

/* 1 for the 4-bit types, whose offsets are in half bytes until they are added to an address. */
static inline int64_t type_bytes(mulacc_type type) { return (type_bits(type) + 7) / 8; }

static inline const char *type_name(mulacc_type type) {
    static const char *const names[] = {
        [MULACC_F32] = "f32", [MULACC_F64] = "f64", [MULACC_BF16] = "bf16", [MULACC_F16] = "f16",
        [MULACC_S8] = "s8",   [MULACC_U8] = "u8",   [MULACC_S32] = "s32",   [MULACC_TF32] = "tf32",
        [MULACC_S4] = "s4",   [MULACC_U4] = "u4",   [MULACC_CF32] = "cf32", [MULACC_CF64] = "cf64",
        [MULACC_S64] = "s64"};
    return names[type];
}

static inline bool is_complex(mulacc_type type) {
    return type == MULACC_CF32 || type == MULACC_CF64;
}

/* The type of a complex number's parts, or else the type itself. */
static inline mulacc_type real_type(mulacc_type type) {
    return type == MULACC_CF32 ? MULACC_F32 : type == MULACC_CF64 ? MULACC_F64 : type;
}

/* The complex type whose parts are as precise as f32, f64 or a complex type is. */
static inline mulacc_type complex_type(mulacc_type type) {
    return real_type(type) == MULACC_F64 ? MULACC_CF64 : MULACC_CF32;
}

static inline bool is_nibble(mulacc_type type) { return type == MULACC_S4 || type == MULACC_U4; }
static inline bool is_byte(mulacc_type type) { return type == MULACC_S8 || type == MULACC_U8; }

/* The float types whose arithmetic is f32. */
static inline bool is_short_float(mulacc_type type) {
    return type == MULACC_F32 || type == MULACC_BF16 || type == MULACC_F16;
}

static inline bool is_unsigned(mulacc_type type) { return type == MULACC_U8 || type == MULACC_U4; }

static inline bool is_integer(mulacc_type type) {
    return is_nibble(type) || is_byte(type) || type == MULACC_S32;
}

/* type_bits, of a type that is known to be valid. */
static inline int code_bits(mulacc_type type) {
    ASSUME(type_bits(type) > 0);
    return type_bits(type);
}

/* The range of an integer type. */
static inline int32_t lowest_code(mulacc_type type) {
    return is_unsigned(type) ? 0 : (int32_t) - (INT64_C(1) << (code_bits(type) - 1));
}

static inline int32_t highest_code(mulacc_type type) {
    return (int32_t)(lowest_code(type) + (INT64_C(1) << type_bits(type)) - 1);
}

/* An even `offset`, in the type's units, after `data`. */
static inline char *address_after(char *data, mulacc_type type, ptrdiff_t offset) {
    return data + (is_nibble(type) ? offset / 2 : offset);
}

#endif
