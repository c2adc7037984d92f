/* Which types go together in a product, and what arithmetic they mean. */
#include "base/error.h"
#include "epilogue/validate.h"
#include "gemm/pack/packed.h"
#include "gemm/validate.h"

_Static_assert((int)NAMES_OF_OPERAND == NAMES, "validate.h repeats it");

static const char *type_name_of(const struct gemm_problem *p, int which) {
    return which == B && blocks_of(p->packed) ? p->packed->blocks.format->name
                                              : type_name(p->type_of[which]);
}

mulacc_status mla_refuse_pair(const struct quantised *operand, const struct gemm_problem *p,
                              int first, int second, const char *rule) {
    return FAIL(MULACC_ERROR_TYPE, "%s.type is %s and %s.type is %s; %s",
                operand[first].part[CODES].name, type_name_of(p, first),
                operand[second].part[CODES].name, type_name_of(p, second), rule);
}

mulacc_status mla_gemm_check_along_k(const struct quantised *operand, int k_from_end, bool groups) {
    const char *name = operand->part[CODES].name;
    if (operand->group_shift && !groups)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "%s has groups, which only an integer b with a float a, or an FP8 factor, may have",
            name);
    if (operand->group_shift && operand->group_from_end != k_from_end)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "%s has groups along axis %d; in a product they must go along k, which is axis %d",
            name, operand->part[CODES].tensor->rank - 1 - operand->group_from_end,
            operand->part[CODES].tensor->rank - 1 - k_from_end);
    for (int part = SCALE; part <= ZERO && !operand->group_shift && k_from_end >= 0; part++) {
        const mulacc_tensor *t = operand->part[part].tensor;
        if (t && size_from_end(t, k_from_end) > 1)
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "%s has the shape %s, so it varies along k; in a product it may vary only "
                        "with the output's rows, columns and batch, or by groups",
                        operand->part[part].name, mla_shape_text(t).text);
    }
    return MULACC_OK;
}

static bool is_scaled(const struct quantised *operand, const struct gemm_problem *p, int i) {
    return operand[i].part[SCALE].tensor || (i == B && p->packed && p->packed->has_scales);
}

/* The largest magnitude of a code less its zero point. */
static int64_t reach_of(const struct quantised *operand, const struct gemm_problem *p, int i) {
    const bool zeros =
        operand[i].part[ZERO].tensor || (i == B && p->packed && p->packed->has_zeros);
    return zeros || p->type_of[i] == MULACC_U8 ? 255 : 128;
}

mulacc_status mla_check_sum_length(const struct quantised *operand, const struct gemm_problem *p,
                                   const char *name, int64_t k) {
    const int64_t limit = INT32_MAX / (reach_of(operand, p, A) * reach_of(operand, p, B));
    if (k > limit)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "%s is %lld, but with these types and zero points a sum could overflow s32 once "
            "that is above %lld; split the sum",
            name, (long long)k, (long long)limit);
    return MULACC_OK;
}

static mulacc_status check_integer_operands(const struct quantised *operand,
                                            const struct gemm_problem *p) {
    if (!is_byte(p->type_of[A]) || !is_byte(p->type_of[B]))
        return mla_refuse_pair(operand, p, A, B,
                               "an integer a must be s8 or u8, and so must its b");
    if (blocks_of(p->packed))
        return mla_refuse_pair(operand, p, A, B, "a block format needs a float a");
    if (p->group_shift != ONE_GROUP)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "b has groups, so a must be a float type");
    return mla_check_sum_length(operand, p, "k", size_from_end(operand[A].part[CODES].tensor, 0));
}

static mulacc_status check_integer_epilogue(const struct quantised *operand,
                                            const struct gemm_problem *p) {
    if (p->type != MULACC_S32)
        return mla_refuse_pair(operand, p, A, OUT, "only a product of integers can give s32");
    for (int i = 0; i < OPERANDS; i++) {
        if (is_scaled(operand, p, i) || (i >= OUT && operand[i].part[ZERO].tensor))
            return FAIL(MULACC_ERROR_TYPE,
                        "%s has scales or zero points, but out.type is s32, which is exact; use a "
                        "float or 8-bit output",
                        operand[i].part[CODES].name);
        if (i > OUT && p->type_of[i] && p->type_of[i] != MULACC_S32)
            return mla_refuse_pair(operand, p, OUT, i, "the terms of an s32 output must be s32");
    }
    return mla_check_s32_epilogue(&p->epilogue);
}

static mulacc_status check_factors(const struct quantised *operand, uint32_t flags,
                                   struct gemm_problem *p) {
    const mulacc_type a = p->type_of[A], b = p->type_of[B];
    TRY(mla_gemm_check_along_k(&operand[A], 0, is_fp8(a)));
    TRY(mla_gemm_check_along_k(&operand[B], 1, true));
    if (operand[B].group_shift)
        p->group_shift = operand[B].group_shift;
    p->a_group_shift = (int8_t)(operand[A].group_shift ? operand[A].group_shift : ONE_GROUP);
    p->table = operand[B].table;
    if (has_fp8(p) && (is_integer(a) || is_integer(b)))
        return mla_refuse_pair(operand, p, A, B, "FP8 goes only with FP8 or a float type");
    if (p->packed && has_low_precision_b(p)) {
        p->group_shift = p->packed->micropanels.group_shift;
        p->table = p->packed->micropanels.table;
    }
    p->type = is_integer(a) ? MULACC_S32 : MULACC_F32;
    if (is_integer(a))
        return check_integer_operands(operand, p);
    if (b == MULACC_S32)
        return mla_refuse_pair(operand, p, A, B, "a factor cannot be s32");
    p->rounds_to_tf32 = flags & MULACC_ROUND_TO_TF32 && a == MULACC_F32 && b == MULACC_F32;
    const struct block_matrix *blocks = blocks_of(p->packed);
    p->quantizes_a =
        flags & MULACC_QUANTIZE_A && is_integer(b) &&
        (!blocks || (has_integer_levels(blocks->format) && !blocks->has_extreme_scales));
    if (p->quantizes_a && p->table)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "b has a table, so its codes cannot be multiplied as integers; leave out "
                    "MULACC_QUANTIZE_A");
    return MULACC_OK;
}

const struct sum_rules mla_gemm_rules = {{PART_NAMES("a"), PART_NAMES("b"), PART_NAMES("out")},
                                         check_factors};

static mulacc_status check_mixed(const struct sum_rules *rules, struct quantised *operand,
                                 uint32_t flags, struct gemm_problem *p) {
    p->views = VIEWS;
    for (int i = 0; i < OPERANDS; i++) {
        TRY(mla_check_quantization(i < C ? rules->names[i] : mla_term_names[i - C], &operand[i]));
        if (!p->type_of[i])
            continue;
        if ((p->type_of[i] == MULACC_F64) != (p->type_of[A] == MULACC_F64))
            return mla_refuse_pair(operand, p, A, i, "f64 goes only with f64");
        if (i != B && is_sub_byte(p->type_of[i]))
            return FAIL(MULACC_ERROR_TYPE,
                        "%s.type is %s; only the b of a product may have a 4-bit type",
                        operand[i].part[CODES].name, type_name(p->type_of[i]));
        if (i >= OUT)
            TRY(mla_gemm_check_along_k(&operand[i], -1, false));
        TRY(mla_check_parts_disjoint(&operand[OUT].part[CODES], &operand[i]));
    }
    TRY(rules->check_factors(operand, flags, p));
    for (int i = OUT; i < OPERANDS; i++)
        p->mixed_epilogue |= p->type_of[i] && p->type_of[i] != p->type;
    if (p->type_of[OUT] == MULACC_S32)
        return check_integer_epilogue(operand, p);
    return MULACC_OK;
}

mulacc_status mla_check_types(const struct sum_rules *rules, struct quantised *operand,
                              uint32_t flags, struct gemm_problem *p) {
    p->type = operand[A].part[CODES].tensor->type;
    p->views = OPERANDS;
    p->reproducible = flags & MULACC_REPRODUCIBLE;
    p->mixed_epilogue = p->rounds_to_tf32 = p->quantizes_a = false;
    p->group_shift = ONE_GROUP;
    p->table = NULL;
    p->structure = (struct structure){0};
    p->structure.form[A].conjugate = flags & MULACC_CONJUGATE_A;
    p->structure.form[B].conjugate = flags & MULACC_CONJUGATE_B;
    bool uniform = is_complex(p->type) || p->type == MULACC_F64 ||
                   (p->type == MULACC_F32 && !(flags & MULACC_ROUND_TO_TF32));
    for (int i = 0; i < OPERANDS; i++) {
        const mulacc_tensor *t = operand[i].part[CODES].tensor;
        const mulacc_type type = !t ? 0 : i == B && p->packed ? p->packed->type : t->type;
        p->type_of[i] = type == MULACC_TF32 && i != OUT ? MULACC_F32 : type;
        if (t && type != p->type_of[A] && (is_complex(type) || is_complex(p->type)))
            return mla_refuse_pair(operand, p, A, i,
                                   "a complex operand goes only with others of its type");
        uniform &= !t || (type == p->type && !t->quantization);
    }
    return uniform ? MULACC_OK : check_mixed(rules, operand, flags, p);
}
