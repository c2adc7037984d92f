/* Complex, symmetric, Hermitian and triangular operands, which become plain real ones as they are
 * packed. This file maps the driver's regions, which count reals, to mla_pack_block's elements. */
#include "gemm/methods/methods.h"
#include "gemm/pack/structure.h"

/* An operand's view and a region of it, in whole elements. */
struct elements {
    struct view whole;
    struct range rows, columns;
};

static struct elements in_elements(const struct block *b, enum gemm_operand which,
                                   struct region r) {
    const int shift = b->problem->structure.is_complex, row_shift = which == B ? shift : 0;
    const struct view v = b->view[which];
    return (struct elements){{v.data, v.row * (1 + row_shift), v.column * (1 + shift)},
                             {r.i >> row_shift, (r.i + r.rows) >> row_shift},
                             {r.j >> shift, (r.j + r.columns) >> shift}};
}

/* The conjugate of A is left to B's panel, whose second rows then change sign. */
static void pack(const struct block *b, enum gemm_operand which, struct region r, struct view to) {
    const struct structure *s = &b->problem->structure;
    const struct elements e = in_elements(b, which, r);
    struct operand_form form = s->form[which];
    form.conjugate &= which == B;
    const int expand = which == A ? 0 : s->form[A].conjugate ? -1 : 1;
    mla_pack_block(b->plan->base, s->is_complex, e.whole, form, e.rows, e.columns,
                   (struct destination){to.data, to.row, to.column, expand,
                                        .factor = s->b_scale[1] != 0 ? s->b_scale : NULL});
}

/* A region that the diagonal crosses is taken to lie on the side where its centre does. */
static void list_sources(const struct block *b, enum gemm_operand which, struct region r,
                         struct prefetch_stream *list) {
    const struct structure *s = &b->problem->structure;
    const struct elements e = in_elements(b, which, r);
    const bool is_upper = e.rows.begin + e.rows.end < e.columns.begin + e.columns.end;
    const bool mirrored = s->form[which].kind && is_upper != s->form[which].upper;
    *list = prefetch_stream_of(
        view_at(mirrored ? view_transposed(e.whole) : e.whole, e.rows.begin, e.columns.begin),
        e.rows.end - e.rows.begin, e.columns.end - e.columns.begin,
        b->plan->base->bytes << s->is_complex);
}

const struct packer *mla_structured_packer(const struct gemm_problem *p, enum gemm_operand which) {
    static const struct packer general = {pack, list_sources, .sources = 1},
                               mirroring = {pack, list_sources, .sources = 1, .transposes = true};
    if (p->structure.form[which].kind)
        return &mirroring;
    return which == A && p->view[A].column == type_bytes(p->type) ? NULL : &general;
}
