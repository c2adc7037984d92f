/* Packs blocks of complex, symmetric, Hermitian and triangular matrices. */
#include "gemm/pack/structure.h"

#include <string.h>

/* A block that the diagonal crosses is packed in bands of up to this many rows or columns. */
enum { BAND = 16 };

struct source {
    const struct gemm_kernel *kernel;
    bool is_complex;
    struct view whole;
    struct operand_form form;
    int64_t first_row, first_column;
    struct destination to;
};

static int64_t bytes_of(const struct source *s) { return s->kernel->bytes << s->is_complex; }

static char *place_of(const struct source *s, int64_t i, int64_t j) {
    const int64_t across = (j - s->first_column) << s->is_complex, nr = s->kernel->nr;
    if (!s->to.expand)
        return s->to.to + (i - s->first_row) * s->to.row + across * s->kernel->bytes;
    return s->to.to + ((i - s->first_row) << s->is_complex) * s->to.row +
           across / nr * s->to.micropanel + across % nr * s->kernel->bytes;
}

static void copy(const struct source *s, struct view from, bool conjugate, struct range rows,
                 struct range columns) {
    const int64_t m = rows.end - rows.begin, n = columns.end - columns.begin;
    struct destination to = s->to;
    to.to = place_of(s, rows.begin, columns.begin);
    to.conjugate = conjugate != s->form.conjugate;
    if (s->is_complex)
        s->kernel->pack_complex(&from, m, n, &to);
    else if (to.expand)
        s->kernel->pack_b(&from, m, n, to.to, to.row, to.micropanel);
    else
        s->kernel->pack_a(&from, m, n, to.to, to.row);
}

/* A block that is all on one side of the diagonal. Only rows are ever triangular. */
static void copy_side(const struct source *s, bool upper, struct range rows, struct range columns) {
    if (rows.begin >= rows.end || columns.begin >= columns.end)
        return;
    if (!s->form.kind || upper == s->form.upper)
        copy(s, view_at(s->whole, rows.begin, columns.begin), false, rows, columns);
    else if (s->form.kind != TRIANGULAR)
        copy(s, view_at(view_transposed(s->whole), rows.begin, columns.begin),
             s->form.kind == HERMITIAN, rows, columns);
    else
        for (int64_t i = rows.begin; i < rows.end; i++)
            memset(place_of(s, i, columns.begin), 0, (columns.end - columns.begin) * bytes_of(s));
}

/* Fills in a square on the diagonal. Signs are in an element's last byte, as every target is
 * little-endian. */
INLINE void fill_square(const struct source *s, const int64_t bytes, struct view from, int64_t n,
                        char *square) {
    static const float one32 = 1;
    static const double one64 = 1;
    const enum matrix_kind kind = s->form.kind;
    const struct view to = {square, BAND * bytes, bytes};
    const struct view stored = s->form.upper ? to : view_transposed(to);
    from = s->form.upper ? from : view_transposed(from);
    for (int64_t i = 0; i < n; i++) {
        char *diagonal = view_at(stored, i, i).data;
        memset(diagonal, 0, bytes);
        if (s->form.unit)
            memcpy(diagonal, s->kernel->bytes == 4 ? (const void *)&one32 : &one64,
                   s->kernel->bytes);
        else
            memcpy(diagonal, view_at(from, i, i).data, bytes);
        if (kind == HERMITIAN)
            memset(diagonal + bytes / 2, 0, bytes / 2);
        for (int64_t j = i + 1; j < n; j++) {
            char *mirror = view_at(stored, j, i).data;
            memcpy(view_at(stored, i, j).data, view_at(from, i, j).data, bytes);
            if (kind == TRIANGULAR)
                memset(mirror, 0, bytes);
            else
                memcpy(mirror, view_at(from, i, j).data, bytes);
            if (kind == HERMITIAN)
                mirror[bytes - 1] ^= (char)0x80;
        }
    }
}

static void copy_diagonal(const struct source *s, struct range band, struct range rows,
                          struct range columns) {
    _Alignas(CACHE_LINE) char square[BAND * BAND * 2 * sizeof(double)];
    const int64_t bytes = bytes_of(s), n = band.end - band.begin;
    const struct view corner = view_at(s->whole, band.begin, band.begin);
    if (rows.begin >= rows.end || columns.begin >= columns.end)
        return;
    if (bytes == 4)
        fill_square(s, 4, corner, n, square);
    else if (bytes == 8)
        fill_square(s, 8, corner, n, square);
    else
        fill_square(s, 16, corner, n, square);
    copy(s,
         view_at((struct view){square, BAND * bytes, bytes}, rows.begin - band.begin,
                 columns.begin - band.begin),
         false, rows, columns);
}

static struct range within(struct range r, int64_t begin, int64_t end) {
    return (struct range){max64(r.begin, begin), min64(r.end, end)};
}

void mla_pack_block(const struct gemm_kernel *kernel, bool is_complex, struct view whole,
                    struct operand_form form, struct range rows, struct range columns,
                    struct destination to) {
    const struct source s = {kernel, is_complex, whole, form, rows.begin, columns.begin, to};
    if (!form.kind || rows.end <= columns.begin || columns.end <= rows.begin) {
        copy_side(&s, rows.end <= columns.begin, rows, columns);
        return;
    }
    /* Rows go from left to right, so that each piece overwrites the padding of the one before. */
    for (int64_t i = rows.begin; !to.expand && i < rows.end; i += BAND) {
        const struct range band = within(rows, i, i + BAND);
        copy_side(&s, false, band, within(columns, 0, i));
        copy_diagonal(&s, band, band, within(columns, i, band.end));
        copy_side(&s, true, band, within(columns, band.end, INT64_MAX));
    }
    if (!to.expand)
        return;
    copy_side(&s, true, within(rows, 0, columns.begin), columns);
    copy_side(&s, false, within(rows, columns.end, INT64_MAX), columns);
    rows = within(rows, columns.begin, columns.end);
    const int64_t width = min64(BAND, kernel->nr >> is_complex);
    for (int64_t j = columns.begin; j < columns.end; j += width) {
        const struct range band = within(columns, j, j + width);
        copy_side(&s, true, within(rows, 0, j), band);
        copy_diagonal(&s, band, within(rows, j, band.end), band);
        copy_side(&s, false, within(rows, band.end, INT64_MAX), band);
    }
}
