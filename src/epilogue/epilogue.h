/* The epilogue, as every family that sums products sees it:
 *
 *     out = activation(alpha accumulator + beta c + bias) + addend
 *
 * This header describes one, and gives the two ways to apply it. A microkernel may apply a fusable
 * epilogue while its accumulators are in registers. Any other goes through memory and a pass, with
 * the same bits. docs/dev/epilogue.md says how to add a step. */
#ifndef MLA_EPILOGUE_EPILOGUE_H
#define MLA_EPILOGUE_EPILOGUE_H

#include "base/type.h"
#include "mulacc/epilogue.h"

/* ---- The description ---- */

/* A matrix, with strides in bytes. A stride is 0 where it broadcasts, and one element along an axis
 * of size 1. For a 4-bit type that is 0 too, and strides are in half bytes. */
struct view {
    char *data; /* NULL for an operand that is absent */
    ptrdiff_t row, column;
};

static inline struct view view_at(struct view v, int64_t i, int64_t j) {
    return (struct view){v.data + i * v.row + j * v.column, v.row, v.column};
}

static inline struct view view_transposed(struct view v) {
    return (struct view){v.data, v.column, v.row};
}

/* The operands of a sum of products. Those after OUT are the epilogue's terms, which broadcast to
 * the output's shape. */
enum gemm_operand { A, B, OUT, C, BIAS, ADDEND, OPERANDS };
enum { FIRST_TERM = OUT + 1, TERMS = OPERANDS - FIRST_TERM };

/* Arrays of views are indexed by operand. A call of mixed types has more of them: each operand's
 * scales, and then each operand's zero points. */
enum { SCALES = OPERANDS, ZEROS = 2 * OPERANDS, VIEWS = 3 * OPERANDS };

/* The scalars of a validated epilogue. ReLU has become a clamp to [low, high]. */
struct epilogue {
    double alpha, beta, low, high;
    mulacc_activation activation;
    bool gated; /* No microkernel or pass reads this. gemm/methods/strips.c takes it apart. */
    double alpha_imaginary, beta_imaginary;
};

/* Whether every term that is present is in `allowed`, which has the bit 1 << operand for each.
 * Fast paths name the terms that they know, so a new term takes the general path. */
INLINE bool has_only_terms(const struct view *view, unsigned allowed) {
    bool only = true;
    UNROLL
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        only = only && (allowed >> term & 1 || !view[term].data);
    return only;
}

static inline bool at_most_clamps(const struct epilogue *e) {
    return e->activation == MULACC_IDENTITY || e->activation == MULACC_CLAMP;
}

/* Whether the output is just the accumulators, if it has their type. */
static inline bool is_plain(const struct epilogue *e, const struct view *view) {
    return e->alpha == 1 && e->activation == MULACC_IDENTITY && has_only_terms(view, 0);
}

/* ---- Fused into a microkernel ---- */

/* A matrix that is added to the accumulators, times a factor. `view.column` is one element or 0. */
struct term {
    struct view view;
    double factor;
};

/* out = clamp(alpha accumulator + term[0] + term[1] + ...), with one FMA a term. All the matrices
 * have the accumulators' type, and the output may be exactly one of the terms. */
struct fused_epilogue {
    bool plain; /* out = accumulator, and the other members need not be set */
    bool clamp;
    int terms;
    double alpha, low, high;
    struct term term[3];
};

/* Whether the epilogue has that form, given that all views have the accumulators' type, whose size
 * is `bytes`. */
static inline bool is_fusable(const struct epilogue *e, const struct view *view, int bytes) {
    const unsigned before_activation = 1 << C | 1 << BIAS;
    bool can = view[OUT].column == bytes &&
               (e->activation == MULACC_IDENTITY
                    ? has_only_terms(view, before_activation | 1 << ADDEND)
                    : e->activation == MULACC_CLAMP && has_only_terms(view, before_activation));
    for (int term = C; term <= ADDEND; term++)
        can &= !view[term].data || !view[term].column || view[term].column == bytes;
    return can;
}

/* Puts a fusable epilogue in that form, for the output from (i, j) on. */
INLINE void fuse_epilogue(struct fused_epilogue *fused, const struct epilogue *e,
                          const struct view *view, int64_t i, int64_t j) {
    fused->alpha = e->alpha;
    fused->terms = 0;
    UNROLL
    for (int term = C; term <= ADDEND; term++)
        if (view[term].data)
            fused->term[fused->terms++] =
                (struct term){view_at(view[term], i, j), term == C ? e->beta : 1};
    fused->clamp = e->activation == MULACC_CLAMP;
    fused->plain = is_plain(e, view);
    fused->low = e->low;
    fused->high = e->high;
}

/* ---- As a pass over accumulators in memory ---- */

/* An epilogue and its operands. Of A and B, only the scales are read. */
struct epilogue_call {
    const struct epilogue *epilogue;
    const struct view *view;
    const mulacc_type *type_of; /* of each view */
    int views;                  /* OPERANDS or VIEWS */
    mulacc_type accumulator;
};

/* The accumulators of the m by n block at (i, j) of the output. Their rows are contiguous. */
struct accumulators {
    int64_t i, j, m, n;
    const char *data;
    ptrdiff_t row;
};

/* Applies the whole epilogue, for any strides. */
typedef void epilogue_pass(const struct epilogue_call *call, const struct accumulators *block);

/* Rows of the output up to this long are written faster without vectors. */
enum { NARROW_ROW = 4 };

/* The passes for one ISA and real type. Each family's kernel descriptor points at the one that was
 * compiled with it, so that fused and unfused epilogues round alike. */
struct epilogue_kernel {
    epilogue_pass *for_reals;   /* All operands have the accumulators' type. */
    epilogue_pass *for_complex; /* Likewise. Columns count reals, two for each number. */
    epilogue_pass *for_mixed;   /* In f32 kernels only: any other types, and scales. */
    epilogue_pass *for_s32;     /* In f32 kernels only: exact integer arithmetic. */

    /* Applies a fused epilogue to m by n accumulators that are contiguous along either axis. */
    void (*fused)(const struct fused_epilogue *e, int64_t m, int64_t n,
                  const struct view *accumulators, char *out, ptrdiff_t out_row);

    /* Sets out = alpha accumulator + beta out on columns[i] of each of m contiguous rows. */
    void (*ragged)(const struct epilogue *e, struct view out, int64_t m,
                   const struct range *columns, const char *accumulators, ptrdiff_t row);

    /* Sets out = activation(gates) values on m contiguous rows of n reals. `out` may be `values`.
     */
    void (*gate)(const struct epilogue *e, int64_t m, int64_t n, struct view gates,
                 struct view values, struct view out);
};

/* `mixed` says that the output or a term has another type than the accumulators. */
static inline epilogue_pass *epilogue_pass_for(const struct epilogue_kernel *kernel,
                                               bool is_complex, bool mixed, mulacc_type out) {
    return is_complex          ? kernel->for_complex
           : out == MULACC_S32 ? kernel->for_s32
           : mixed             ? kernel->for_mixed
                               : kernel->for_reals;
}

#endif
