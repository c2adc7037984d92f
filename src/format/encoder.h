/* The contract of the encoders: the kernels that quantise weights with a search for their scales.
 * There is one for each ISA. A lane is a column, and no multiplication is fused with an addition,
 * so all give the same bits. */
#ifndef MLA_FORMAT_ENCODER_H
#define MLA_FORMAT_ENCODER_H

#include "base/type.h"
#include "format/block_format.h"

enum { MAX_ENCODER_LANES = 16 };

/* The values that codes stand for, before any scale. */
struct levels {
    enum level_type type;
    float lowest, highest;

    /* For LEVEL_TABLE: its entries in rising order, the midpoint below each, and their codes. */
    float entries[TABLE_ENTRIES], bounds[TABLE_ENTRIES], codes[TABLE_ENTRIES];
};

/* The candidates for a group of weights. The first reference is the scale with which the levels
 * just cover the group. A stretch is how many times finer than that a candidate is, so one above 1
 * clips. The stretches are 1 + i step, for i from `first` to `last`. With offsets, each end of the
 * range is stretched by itself. */
struct search {
    struct levels levels;
    float step;
    int first, last;
};

/* A part of a [k, n] matrix of finite floats, with no more columns than the encoder has lanes. */
struct weight_panel {
    const char *data;
    ptrdiff_t step, column; /* the strides, in bytes */
    mulacc_type type;
    int steps, columns;
};

/* Writes one block for each column, as a file holds it. They go `stride` bytes apart. No weight
 * exceeds what the format can hold. */
typedef void encode_function(const struct search *search, const struct block_format *format,
                             const struct weight_panel *from, uint8_t *to, ptrdiff_t stride);

/* Replaces the positive scale of each column, and its zero point unless `zeros` is NULL, where
 * others fit better. Both arrays have an entry for each lane. `memory` is on a cache line, and
 * holds search_bytes(from->steps). */
typedef void improve_function(const struct search *search, const struct weight_panel *from,
                              float *scales, float *zeros, void *memory);

static inline int64_t search_bytes(int64_t steps) {
    return 2 * round_up(steps, MAX_ENCODER_LANES) * MAX_ENCODER_LANES * (int64_t)sizeof(float);
}

struct encoder {
    const char *name;
    uint32_t features;
    int lanes;
    encode_function *encode;
    improve_function *improve;
};

/* Every encoder in this build, the fastest first, and then NULL. The last needs no feature. */
extern const struct encoder *const mla_encoders[];

const struct encoder *mla_encoder(uint32_t features);

#endif
