/* The table of element types. */
#include "element.h"

#include <float.h>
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

const element_type *element_of(mulacc_type type) {
    static const element_type table[] = {
        [MULACC_F32] = {"f32", 4, MULACC_F32, 0x1p-24, FLT_TRUE_MIN, FLT_MIN, FLT_MAX, load_f32,
                        store_f32},
        [MULACC_F64] = {"f64", 8, MULACC_F64, 0x1p-53, DBL_TRUE_MIN, DBL_MIN, DBL_MAX, load_f64,
                        store_f64},
    };
    return &table[type];
}

const mulacc_type float_types[FLOAT_TYPES] = {MULACC_F32, MULACC_F64};
