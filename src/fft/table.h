/* Tables of complex numbers for the kernels, and the roots of unity that fill them. */
#ifndef MLA_FFT_TABLE_H
#define MLA_FFT_TABLE_H

#include "fft/builder.h"

struct number {
    double re, im;
};

struct table {
    char *data;
    int64_t count;
    int bytes; /* of a real */

    int64_t order;
    int shift;
    struct fft_storage scaffold;
    struct number *fine, *coarse;
};

/* Makes room for `count` numbers and a vector's padding. Roots will be of this order, if it is not
 * 0. Returns false, and leaves `data` NULL, if the builder allocates nothing. */
bool mla_table_open(struct builder *b, struct table *table, int64_t count, int64_t order);

/* exp(-2 pi i index / order), for any index. */
struct number mla_root(const struct table *table, int64_t index);

void mla_table_add(struct table *table, struct number value);

static inline void add_root(struct table *table, int64_t index) {
    mla_table_add(table, mla_root(table, index));
}

static inline void add_scaled_root(struct table *table, int64_t index, double scale) {
    const struct number root = mla_root(table, index);
    mla_table_add(table, (struct number){root.re * scale, root.im * scale});
}

/* Returns the data. With a kernel, each of its vectors is laid out for c_twiddles. */
const char *mla_table_close(struct table *table, const struct fft_kernel *split_for);

/* The kernel to split a table for, if each element of a line has its own entry. */
static inline const struct fft_kernel *if_line(const struct builder *b) {
    return b->program->form == LINE ? b->kernel : NULL;
}

#endif
