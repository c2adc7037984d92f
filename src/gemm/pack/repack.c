/* Moves packed weights into micro-panels of another width or padding. */
#include "gemm/pack/repack.h"

void mla_repack_columns(struct columns from, int64_t j, struct columns to, int64_t rows, int64_t n,
                        int64_t bytes) {
    for (int64_t done = 0, count; done < n; done += count) {
        const int64_t from_column = (j + done) % from.nr, to_column = done % to.nr;
        const char *source = view_at(from.view, 0, (j + done) / from.nr).data + from_column * bytes;
        char *target = view_at(to.view, 0, done / to.nr).data + to_column * bytes;
        count = min64(n - done, min64(from.nr - from_column, to.nr - to_column));
        if (count * bytes == from.view.row && count * bytes == to.view.row)
            memcpy(target, source, rows * count * bytes);
        else
            for (int64_t row = 0; row < rows; row++)
                memcpy(target + row * to.view.row, source + row * from.view.row, count * bytes);
    }
}

/* One of the arrays of a low-precision B, whose rows are all nr elements long. */
static void repack_part(struct view from, int64_t j, struct view to, int64_t rows, int64_t n,
                        int64_t bytes) {
    if (!to.data)
        return;
    const struct columns target = {to, (int)(to.row / bytes)};
    if (n % target.nr)
        memset(view_at(to, 0, n / target.nr).data, 0, rows * to.row);
    mla_repack_columns((struct columns){from, (int)(from.row / bytes)}, j, target, rows, n, bytes);
}

void mla_repack_micropanels(const struct micropanels *from, int64_t j, int64_t k, int64_t n,
                            struct micropanels *to) {
    ASSUME(from->type == to->type && from->type != MULACC_F16);
    const int64_t groups = ((k - 1) >> to->group_shift) + 1;
    repack_part(from->words, j, to->words, div_up(k, word_steps(to->type)), n, sizeof(uint32_t));
    repack_part(from->scale, j, to->scale, groups, n, sizeof(float));
    repack_part(from->zero, j, to->zero, groups, n, sizeof(int8_t));
    /* Packed weights have their sums over all of k, which go with the first chunk. */
    to->sums = from->sums ? to->sums : NULL;
    const ptrdiff_t from_row = from->words.row, to_row = to->words.row;
    repack_part((struct view){(char *)from->sums, from_row, from_row}, j,
                (struct view){(char *)to->sums, to_row, to_row}, 1, n, sizeof(int32_t));
}
