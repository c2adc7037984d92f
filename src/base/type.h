/* The element types: one table that describes them, and the questions that other code asks of it.
 * Weight formats whose elements have no address of their own are in format/block_format.h. */
#ifndef MLA_BASE_TYPE_H
#define MLA_BASE_TYPE_H

#include "base/base.h"
#include "mulacc/tensor.h"

struct type_descriptor {
    char name[5];
    uint8_t bits;
    bool is_code;      /* it is an integer that a quantization can give a value to */
    uint8_t as_signed; /* for an unsigned type, the signed one of its width; else 0 */
};

/* The table is in the header so that a question about a constant type folds to a constant. A value
 * that is no element type gets a row of zeros. */
static inline const struct type_descriptor *type_descriptor(mulacc_type type) {
    static const struct type_descriptor types[] = {
        [MULACC_F64] = {"f64", 64, false, 0},     [MULACC_F32] = {"f32", 32, false, 0},
        [MULACC_TF32] = {"tf32", 32, false, 0},   [MULACC_BF16] = {"bf16", 16, false, 0},
        [MULACC_F16] = {"f16", 16, false, 0},     [MULACC_CF64] = {"cf64", 128, false, 0},
        [MULACC_CF32] = {"cf32", 64, false, 0},   [MULACC_S64] = {"s64", 64, false, 0},
        [MULACC_S32] = {"s32", 32, true, 0},      [MULACC_S8] = {"s8", 8, true, 0},
        [MULACC_U8] = {"u8", 8, true, MULACC_S8}, [MULACC_S4] = {"s4", 4, true, 0},
        [MULACC_U4] = {"u4", 4, true, MULACC_S4}, [MULACC_E4M3] = {"e4m3", 8, false, 0},
        [MULACC_E5M2] = {"e5m2", 8, false, 0}};
    return &types[type > 0 && type < COUNT(types) ? type : 0];
}

static inline const char *type_name(mulacc_type type) { return type_descriptor(type)->name; }

/* Returns 0 for a value that is no element type. */
static inline int type_bits(mulacc_type type) { return type_descriptor(type)->bits; }

/* The same, for a type that is known to be valid, so that the result can be a divisor. */
static inline int code_bits(mulacc_type type) {
    ASSUME(type_bits(type) > 0);
    return type_bits(type);
}

/* Inside the library, strides and offsets count bytes. The exception is a sub-byte type, for which
 * they count elements until stride_in_bytes or address_after makes them part of an address. */

static inline bool is_sub_byte(mulacc_type type) { return type_bits(type) % 8 != 0; }

/* The stride between adjacent elements, which is 1 for a sub-byte type. */
static inline int64_t type_bytes(mulacc_type type) { return (type_bits(type) + 7) / 8; }

/* Returns 1 unless the type is sub-byte. */
static inline int elements_per_byte(mulacc_type type) {
    return UNLIKELY(is_sub_byte(type)) ? 8 / type_bits(type) : 1;
}

/* An offset that falls inside a byte gives that byte. */
static inline ptrdiff_t stride_in_bytes(mulacc_type type, ptrdiff_t stride) {
    return UNLIKELY(is_sub_byte(type)) ? stride * type_bits(type) >> 3 : stride;
}

static inline char *address_after(char *data, mulacc_type type, ptrdiff_t offset) {
    return data + stride_in_bytes(type, offset);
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

/* The float types whose arithmetic is f32. */
static inline bool is_short_float(mulacc_type type) {
    return type == MULACC_F32 || type == MULACC_BF16 || type == MULACC_F16;
}

static inline bool is_byte(mulacc_type type) { return type == MULACC_S8 || type == MULACC_U8; }

static inline bool is_fp8(mulacc_type type) { return type == MULACC_E4M3 || type == MULACC_E5M2; }

/* The largest finite value of an FP8 type. */
static inline float highest_fp8(mulacc_type type) { return type == MULACC_E4M3 ? 448 : 57344; }

/* s64 does not count, since it serves only as an index. */
static inline bool is_integer(mulacc_type type) { return type_descriptor(type)->is_code; }

static inline bool takes_scales(mulacc_type type) { return is_integer(type) || is_fp8(type); }

static inline bool is_unsigned(mulacc_type type) { return type_descriptor(type)->as_signed; }

/* The signed type as wide as an unsigned one, or else the type itself. */
static inline mulacc_type signed_type(mulacc_type type) {
    return is_unsigned(type) ? type_descriptor(type)->as_signed : type;
}

/* The range of an integer type. */
static inline int32_t lowest_code(mulacc_type type) {
    return is_unsigned(type) ? 0 : (int32_t) - (INT64_C(1) << (code_bits(type) - 1));
}

static inline int32_t highest_code(mulacc_type type) {
    return (int32_t)(lowest_code(type) + (INT64_C(1) << type_bits(type)) - 1);
}

/* The length of a quantization's table. */
enum { TABLE_ENTRIES = 16 };

/* Whether the type's codes are exactly the indices of a table. */
static inline bool takes_table(mulacc_type type) {
    return is_unsigned(type) && highest_code(type) == TABLE_ENTRIES - 1;
}

#endif
