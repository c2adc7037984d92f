/* The contract of the precision kernels, which read and write runs of elements of any type. */
#ifndef MLA_FORMAT_RUN_H
#define MLA_FORMAT_RUN_H

#include "base/type.h"

/* Evenly spaced elements. The stride is in the type's units: see type_bytes. */
struct line {
    char *data; /* NULL for a line that is absent */
    ptrdiff_t stride;
    mulacc_type type;
    bool upper_half; /* of each byte, for a 4-bit input with an even stride */
};

/* Element i has the scale and zero point number i >> group_shift. */
struct run {
    struct line codes, scale, zero;
    int group_shift;
    const float *table;
};

/* The run from element i on, where i is a multiple of 2 and of the group size. */
static inline struct run run_after(struct run run, int64_t i) {
    run.codes.data = address_after(run.codes.data, run.codes.type, i * run.codes.stride);
    if (run.scale.data)
        run.scale.data += (i >> run.group_shift) * run.scale.stride;
    if (run.zero.data)
        run.zero.data += (i >> run.group_shift) * run.zero.stride;
    return run;
}

/* Buffers of values hold this many, a multiple of every group size and vector. */
enum { RUN_BLOCK = 512 };

/* Gives n values as f32. `to` has room for a whole number of vectors, whose spare lanes get zeros
 * or other finite values. */
typedef void read_function(const struct run *from, int64_t n, float *to);

/* Rounds or quantises n values. NaN becomes an integer type's zero point. */
typedef void write_function(const float *from, int64_t n, const struct run *to);

/* With `stream`, the output is too large to stay in the cache. */
typedef void convert_function(const struct run *from, int64_t n, const struct run *to, bool stream);

/* Copies or casts a matrix of f32, bf16 or f16 whose rows are dense in `to`, and whose columns are
 * dense in `from`. Each line's stride leads from one of its dense runs to the next. Unless both
 * types are f32, both sizes are at least TRANSPOSE_LEAST. */
enum { TRANSPOSE_LEAST = 16 };
typedef void transpose_function(const struct line *from, int64_t rows, int64_t columns,
                                const struct line *to);

/* Widens ranges, each a lowest and a highest f32, to take in the values. Element i has range number
 * i >> shift, and ranges are `stride` bytes apart. Returns whether every value was finite. */
typedef bool range_function(const struct run *from, int64_t n, float *low, float *high,
                            ptrdiff_t stride, int shift);

struct conversion_kernel {
    const char *name;
    uint32_t features;
    convert_function *convert;
    transpose_function *transpose;
    range_function *range;
};

/* The fastest that these features allow. All give the same bits, but for those inside a NaN. */
const struct conversion_kernel *mla_conversion_kernel(uint32_t features);

#endif
