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

/* What the methods above the driver handle. It is all zeros for a plain real product. */
struct structure {
    struct operand_form form[2]; /* of A and B */
    /* The part of the output to compute. Nothing outside it is touched. */
    enum triangle { WHOLE, LOWER, UPPER } triangle;

    /* methods/complex.c sets these. */
    bool is_complex;   /* n and k count reals. */
    double b_scale[2]; /* An alpha that is not real goes into B's panels. Else these are 0. */
};

enum { MAX_BATCH_RANK = MULACC_MAX_RANK - 2 };

/* Validation makes one from a call, and gemm.h's gemm_init_problem from views. Of the arrays, only
 * the first `views` views and `batch_rank` axes are set. */
struct gemm_problem {
    int64_t m, n, k;
    mulacc_type type; /* of the accumulators: f32, f64, s32, or until selection complex */
    bool reproducible;
    const struct mulacc_packed *packed; /* B, if it is packed; its view is then the micro-panels */
    int views;                          /* OPERANDS or VIEWS */
    struct view view[VIEWS];
    mulacc_type type_of[VIEWS];
    struct epilogue epilogue;
    struct structure structure;

    /* An operand from OUT on has another type than the accumulators, or there are scales. */
    bool mixed_epilogue;
    bool rounds_to_tf32, quantizes_a; /* the call's flags, where they apply */
    int8_t a_group_shift;             /* It is set only if A or B is FP8. */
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

/* Whether B's elements are narrower than 32 bits, so that its micro-panels hold words. */
static inline bool has_low_precision_b(const struct gemm_problem *p) {
    return type_bits(p->type_of[B]) < 32;
}

static inline bool has_fp8(const struct gemm_problem *p) {
    return is_fp8(p->type_of[A]) || is_fp8(p->type_of[B]);
}

/* A block of an operand of any type. */
struct operand_block {
    struct view codes, scale, zero;
    mulacc_type type, zero_type;
};

/* From (i, j) on, where i is in that group of rows. Both are even in a 4-bit operand. */
static inline struct operand_block operand_block_from(struct operand_block block, int64_t i,
                                                      int64_t group, int64_t j) {
    block.codes.data =
        address_after(block.codes.data, block.type, i * block.codes.row + j * block.codes.column);
    if (block.scale.data)
        block.scale = view_at(block.scale, group, j);
    if (block.zero.data)
        block.zero = view_at(block.zero, group, j);
    return block;
}

static inline struct operand_block operand_block_at(const struct gemm_problem *p,
                                                    const struct view *view,
                                                    enum gemm_operand which, int64_t i, int64_t j) {
    const struct operand_block block = {view[which], view[SCALES + which], view[ZEROS + which],
                                        p->type_of[which], p->type_of[ZEROS + which]};
    return operand_block_from(block, i, which == B ? i >> p->group_shift : i, j);
}

#endif
