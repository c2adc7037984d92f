/* A validated product, reduced to pointers and byte strides.
 *
 * The output has m rows and n columns, and each of its elements is a sum of k products. */
#ifndef MLA_GEMM_PROBLEM_H
#define MLA_GEMM_PROBLEM_H

#include "epilogue/epilogue.h"

/* A shift that puts every step in group 0. */
enum { ONE_GROUP = 62 };

/* How an operand's values follow from what is stored. */
struct operand_form {
    enum matrix_kind { GENERAL, SYMMETRIC, HERMITIAN, TRIANGULAR } kind;
    bool upper;     /* which triangle is stored, unless it is general */
    bool conjugate; /* of all that */
    bool unit;      /* a triangular matrix's diagonal is 1, and is not read */
};

/* A second block, this many bytes after an operand. Unless `sign` is 0, an operand is the sum of
 * itself and sign times its twin, and alpha times sign times the sums is added to the output's. */
struct twin {
    ptrdiff_t offset;
    int sign;
};

/* All zeros for a plain real product. */
struct structure {
    struct operand_form form[2]; /* of A and B */
    enum triangle {
        WHOLE,
        LOWER,
        UPPER
    } triangle;       /* of the output, outside which nothing is touched */
    bool is_complex;  /* n and k count reals: see structure.h */
    double factor[2]; /* an alpha that is not real, which goes into B's panels; else zeros */
    struct twin twin[OUT + 1];
};

enum { MAX_BATCH_RANK = MULACC_MAX_RANK - 2 };

struct gemm_problem {
    int64_t m, n, k;
    mulacc_type type; /* of the sums: f32, f64 or s32; or complex, until a plan is selected */
    bool reproducible;
    const struct mulacc_packed *packed; /* B, if it is packed; its view is then the micro-panels */
    int views;                          /* OPERANDS or VIEWS */
    struct view view[VIEWS];
    mulacc_type type_of[VIEWS];
    struct epilogue epilogue;
    struct structure structure;

    bool mixed_epilogue; /* an operand from OUT on has another type than the sums, or there are
                            scales */
    bool rounds_to_tf32, quantizes_a; /* the call's flags, where they apply */
    int group_shift;                  /* of B along k */
    const float *table;               /* B's */

    int64_t batch; /* the product of batch_size */
    int batch_rank;
    int64_t batch_size[MAX_BATCH_RANK]; /* innermost first */
    ptrdiff_t batch_stride[MAX_BATCH_RANK][VIEWS];
};

/* What an epilogue pass needs of the problem, for one item of the batch. */
static inline struct epilogue_call epilogue_call_of(const struct gemm_problem *p,
                                                    const struct view *view) {
    return (struct epilogue_call){&p->epilogue, view, p->type_of, p->views, p->type};
}

/* Whether an operand reaches the tiles only through mla_pack_block. */
static inline bool has_form(const struct gemm_problem *p, enum gemm_operand which) {
    return p->structure.is_complex || p->structure.form[which].kind;
}

static inline bool has_twin(const struct gemm_problem *p, enum gemm_operand which) {
    return p->structure.twin[which].sign;
}

static inline bool has_structure(const struct gemm_problem *p) {
    return has_form(p, A) || has_form(p, B) || p->structure.triangle || has_twin(p, A) ||
           has_twin(p, B);
}

/* Whether B's elements are narrower than a lane. */
static inline bool has_low_precision_b(const struct gemm_problem *p) {
    return type_bits(p->type_of[B]) < 32;
}

/* A block of an operand of any type. */
struct operand_block {
    struct view codes, scale, zero;
    mulacc_type type, zero_type;
};

/* From (i, j) on, where i is in that group of rows. Both are even in a 4-bit operand. */
static inline struct operand_block operand_block_from(struct operand_block f, int64_t i,
                                                      int64_t group, int64_t j) {
    f.codes.data = address_after(f.codes.data, f.type, i * f.codes.row + j * f.codes.column);
    if (f.scale.data)
        f.scale = view_at(f.scale, group, j);
    if (f.zero.data)
        f.zero = view_at(f.zero, group, j);
    return f;
}

static inline struct operand_block operand_block_at(const struct gemm_problem *p,
                                                    const struct view *view,
                                                    enum gemm_operand which, int64_t i, int64_t j) {
    const struct operand_block f = {view[which], view[SCALES + which], view[ZEROS + which],
                                    p->type_of[which], p->type_of[ZEROS + which]};
    return operand_block_from(f, i, which == B ? i >> p->group_shift : i, j);
}

#endif
