/* Seeded operands of any type, shape and layout, and access to their elements. */
#ifndef TESTS_OPERAND_H
#define TESTS_OPERAND_H

#include "base/base.h"
#include "element.h"

/* Every test starts from the same seed. Both ends are included. */
int64_t random_between(int64_t low, int64_t high);
void random_restart(void);

typedef struct {
    int rank;
    int64_t size[MULACC_MAX_RANK];
} shape;

#define SHAPE(...) ((shape){COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

shape shape_of(const mulacc_tensor *tensor);
int64_t shape_count(shape extent);

/* Bits that say how an operand lies in memory. */
typedef unsigned layout;
enum {
    ROW_MAJOR = 0,
    TRANSPOSED = 1,    /* the last two axes are column-major */
    PADDED = 2,        /* a gap follows each row, and each matrix */
    SPREAD = 4,        /* no stride is 1 */
    MISALIGNED = 8,    /* elements start at odd addresses */
    BATCH_INNER = 16,  /* the batch axes vary fastest */
    FLIP_COLUMNS = 32, /* negative strides */
    FLIP_ROWS = 64,
    FLIP_BATCH = 128,
    SAME_COLUMNS = 256, /* zero strides, for inputs only */
    SAME_ROWS = 512,
    GUARD_BEFORE = 1024, /* a page that faults takes the place of that margin */
    GUARD_AFTER = 2048
};

/* Common layouts are the likeliest. */
layout random_output_layout(void);
layout random_input_layout(void);

typedef enum {
    UNSET, /* all bits set, which is a NaN in every float type */
    ONES,
    INTEGERS, /* -3 to 3, so that sums of a million products are exact even in f32 */
    REALS     /* -1 to 1; any code of 8 bits, often an extreme one; -1000 to 1000 in s32 */
} contents;

/* The gaps between the elements and a margin on each side are UNSET. The memory lasts until
 * operands_release, or the end of the test. */
mulacc_tensor operand(mulacc_type type, shape extent, layout order, contents values);

/* The same values in another layout. */
mulacc_tensor operand_copy(const mulacc_tensor *source, layout order);

/* A row-major operand with the given values. */
mulacc_tensor operand_from(mulacc_type type, shape extent, const double *values);

/* Zeroed memory that lasts as operands do. */
void *operand_memory(size_t bytes);

/* UNSET memory that starts, or ends, at a page that faults. It lasts as operands do. */
void *guarded_memory(size_t bytes, bool at_end);

void operands_release(void);

void fill(const mulacc_tensor *tensor, contents values);

/* The values of `tensor`, broadcast to `extent`, in row-major order. They last as operands do. */
double *gather(const mulacc_tensor *tensor, shape extent);
double *values_of(const mulacc_tensor *tensor);

/* The address of a matrix's element. */
void *element_at(const mulacc_tensor *matrix, int64_t row, int64_t column);

/* Views. */
mulacc_tensor transposed(mulacc_tensor tensor);
mulacc_tensor block(mulacc_tensor matrix, int64_t row, int64_t column, int64_t rows,
                    int64_t columns);

/* A copy of all the memory of the operand that `view` is part of, margins included. */
typedef struct {
    unsigned char *start, *copy;
    size_t bytes;
} snapshot;

snapshot snapshot_take(const mulacc_tensor *view);

/* Whether nothing has changed since, but for the elements of `written`, which may be NULL. */
bool snapshot_holds(const snapshot *before, const mulacc_tensor *written);

bool same_bits(const mulacc_tensor *x, const mulacc_tensor *y);
bool same_values(const mulacc_tensor *x, const mulacc_tensor *y); /* 0 equals -0 */
bool all_equal(const mulacc_tensor *tensor, double value);

#endif
