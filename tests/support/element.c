/* The table of element types. The narrow floats are worked out from their definitions. */
#include "element.h"

#include <float.h>
#include <math.h>
#include <string.h>

static double load_f32(const void *element) {
    float value;
    memcpy(&value, element, sizeof value);
    return value;
}

static void store_f32(void *element, double value) {
    memcpy(element, &(float){(float)value}, sizeof(float));
}

static double load_f64(const void *element) {
    double value;
    memcpy(&value, element, sizeof value);
    return value;
}

static void store_f64(void *element, double value) { memcpy(element, &value, sizeof value); }

double rounded_to(mulacc_type type, double value) {
    const element_type *e = element_of(type);
    if (!isfinite(value) || value == 0)
        return value;
    const double unit = fmax(ldexp(2 * e->roundoff, ilogb(value)), e->min_subnormal);
    const double rounded = roundeven(value / unit) * unit;
    return fabs(rounded) > e->max ? copysign(INFINITY, value) : rounded;
}

static void store_tf32(void *element, double value) {
    store_f32(element, rounded_to(MULACC_TF32, value));
}

static double load_bf16(const void *element) {
    const unsigned char *bytes = element;
    return load_f32((unsigned char[]){0, 0, bytes[0], bytes[1]});
}

static void store_bf16(void *element, double value) {
    unsigned char bytes[4];
    store_f32(bytes, rounded_to(MULACC_BF16, value));
    memcpy(element, bytes + 2, 2);
}

static double load_f16(const void *element) {
    uint16_t bits;
    memcpy(&bits, element, sizeof bits);
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static void store_f16(void *element, double value) {
    const double size = fabs(rounded_to(MULACC_F16, value));
    int bits = isnan(size) ? 0x7e00 : 0x7c00;
    if (isfinite(size)) {
        const int exponent = size < 0x1p-14 ? -14 : ilogb(size);
        bits = (exponent + 14) * 1024 + (int)ldexp(size, 10 - exponent);
    }
    memcpy(element, &(uint16_t){bits | (signbit(value) ? 0x8000 : 0)}, 2);
}

static double load_s8(const void *element) { return *(const int8_t *)element; }
static double load_u8(const void *element) { return *(const uint8_t *)element; }
static void store_byte(void *element, double value) { *(uint8_t *)element = (uint8_t)(int)value; }

static double load_s32(const void *element) {
    int32_t value;
    memcpy(&value, element, sizeof value);
    return value;
}

static void store_s32(void *element, double value) {
    memcpy(element, &(int32_t){(int32_t)value}, sizeof(int32_t));
}

const element_type *element_of(mulacc_type type) {
    static const element_type table[] = {
        [MULACC_F32] = {"f32", 4, MULACC_F32, 0x1p-24, FLT_TRUE_MIN, FLT_MIN, FLT_MAX, load_f32,
                        store_f32},
        [MULACC_F64] = {"f64", 8, MULACC_F64, 0x1p-53, DBL_TRUE_MIN, DBL_MIN, DBL_MAX, load_f64,
                        store_f64},
        [MULACC_TF32] = {"tf32", 4, MULACC_F32, 0x1p-11, 0x1p-136, FLT_MIN, 0x1.ffcp127, load_f32,
                         store_tf32},
        [MULACC_BF16] = {"bf16", 2, MULACC_F32, 0x1p-8, 0x1p-133, FLT_MIN, 0x1.fep127, load_bf16,
                         store_bf16},
        [MULACC_F16] = {"f16", 2, MULACC_F32, 0x1p-11, 0x1p-24, 0x1p-14, 65504, load_f16,
                        store_f16},
        [MULACC_S8] = {"s8", 1, MULACC_F32, 0, 0, 0, 127, load_s8, store_byte},
        [MULACC_U8] = {"u8", 1, MULACC_F32, 0, 0, 0, 255, load_u8, store_byte},
        [MULACC_S32] = {"s32", 4, MULACC_F32, 0, 0, 0, INT32_MAX, load_s32, store_s32},
        [MULACC_S4] = {"s4", 0, MULACC_F32, 0, 0, 0, 7, NULL, NULL},
        /* These load and store only the real part. */
        [MULACC_CF32] = {"cf32", 8, MULACC_F32, 0x1p-24, FLT_TRUE_MIN, FLT_MIN, FLT_MAX, load_f32,
                         store_f32},
        [MULACC_CF64] = {"cf64", 16, MULACC_F64, 0x1p-53, DBL_TRUE_MIN, DBL_MIN, DBL_MAX, load_f64,
                         store_f64},
        [MULACC_U4] = {"u4", 0, MULACC_F32, 0, 0, 0, 15, NULL, NULL},
    };
    return &table[type];
}

double least_code(mulacc_type type) {
    return type == MULACC_U8 || type == MULACC_U4 ? 0 : -element_of(type)->max - 1;
}

const mulacc_type float_types[FLOAT_TYPES] = {MULACC_F32, MULACC_F64};
