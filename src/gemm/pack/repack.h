/* Moves packed weights into micro-panels of another width or padding, so that any kernel can
 * multiply by weights that were packed for another. */
#ifndef MLA_GEMM_PACK_REPACK_H
#define MLA_GEMM_PACK_REPACK_H

#include <string.h>

#include "gemm/pack/micropanels.h"

/* A matrix that is cut into micro-panels of nr columns. `view.column` leads to the next one. */
struct columns {
    struct view view;
    int nr;
};

/* Copies `rows` by n elements of `bytes` each, from column j of `from` to the start of `to`. */
void mla_repack_columns(struct columns from, int64_t j, struct columns to, int64_t rows, int64_t n,
                        int64_t bytes);

/* The same for k steps of a low-precision B, with all the scales, zero points and sums that `to`
 * has room for. It clears the spare columns. f16 is never repacked, as only base kernels read it.
 */
void mla_repack_micropanels(const struct micropanels *from, int64_t j, int64_t k, int64_t n,
                            struct micropanels *to);

/* Clears what follows the first `rows` rows in each micro-panel of n columns. */
static inline void pad_with_zeros(struct columns c, int64_t rows, int64_t n) {
    const ptrdiff_t padding = c.view.column - rows * c.view.row;
    for (int64_t micropanel = 0; padding && micropanel * c.nr < n; micropanel++)
        memset(view_at(c.view, rows, micropanel).data, 0, padding);
}

#endif
