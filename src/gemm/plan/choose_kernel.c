/* Chooses among the kernels of the table, from their descriptors alone. */
#include "gemm/plan/select.h"

/* Whether a kernel for the type can run on this CPU, beside this base kernel. */
static bool is_usable(const struct gemm_kernel *kernel, mulacc_type type, uint32_t features,
                      const struct gemm_kernel *base) {
    return kernel->type == type && !kernel->is_base && !(kernel->features & ~features) &&
           !(kernel->slow_with & features) &&
           (kernel->pack_b || kernel->store_b || kernel->nr == base->nr);
}

static bool suits_rows(const struct gemm_kernel *kernel, int64_t m) {
    return m >= kernel->min_m && (!kernel->max_m || m <= kernel->max_m);
}

/* Blocks are packed in micro-panels of the base kernel's nr. */
static bool suits_b(const struct gemm_kernel *kernel, const struct gemm_problem *p) {
    const struct block_matrix *blocks = blocks_of(p->packed);
    if (!blocks)
        return !kernel->reads_blocks && (kernel->quantised_a.multiply || !p->quantizes_a);
    return kernel->nr == blocks->nr && kernel->reads_blocks && kernel->reads_blocks(blocks->format);
}

/* The type in which both operands are multiplied, or 0 if only a base kernel can convert them. */
static mulacc_type multiplied_type(const struct gemm_problem *p) {
    if (p->type == MULACC_S32 || p->quantizes_a)
        return MULACC_S8;
    return p->type_of[A] == p->type_of[B] && !p->rounds_to_tf32 ? p->type_of[A] : 0;
}

const struct gemm_kernel *mla_gemm_choose_kernel(const struct gemm_problem *p, uint32_t features,
                                                 const struct gemm_kernel *base) {
    const mulacc_type type = multiplied_type(p);
    for (const struct gemm_kernel *const *k = mla_gemm_kernels; *k; k++)
        if (is_usable(*k, type, features, base) && suits_rows(*k, p->m) &&
            ((*k)->reproducible || !p->reproducible) && suits_b(*k, p))
            return *k;
    ASSUME(type != MULACC_S8); /* Each ISA has an integer kernel without limits. */
    return base;
}

/* A product with one row is bound by the reading of B, so it cannot afford to repack it, while one
 * with many rows can. Hence the weights get the layout of the kernel that would take one row. */
struct weight_layout mla_gemm_weight_layout(const struct gemm_kernel *base, mulacc_type type,
                                            uint32_t features) {
    type = type == MULACC_U8 ? MULACC_S8 : type;
    struct weight_layout layout = {base, 1};
    const struct gemm_kernel *const *k = mla_gemm_kernels;
    while (*k && !(is_usable(*k, type, features, base) && !(*k)->reads_blocks && suits_rows(*k, 1)))
        k++;
    if (*k && ((*k)->pack_b || (*k)->store_b))
        layout.packer = *k;
    for (k = mla_gemm_kernels; *k; k++)
        if (is_usable(*k, type, features, base) && !(*k)->reads_blocks &&
            (*k)->nr == layout.packer->nr)
            layout.k_unit = (int)max64(layout.k_unit, (*k)->k_unit);
    return layout;
}

enum b_source mla_gemm_source_of_packed(const struct gemm_problem *p,
                                        const struct gemm_kernel *kernel) {
    const struct weight_layout layout = weight_layout_of(p->packed);
    const bool is_real = !has_low_precision_b(p);
    const int64_t padding = max64(layout.k_unit, is_real ? 1 : word_steps(p->type_of[B]));
    const bool matches =
        layout.packer->nr == kernel->nr &&
        (padding >= kernel->k_unit || p->k % kernel->k_unit == 0) &&
        (!is_real || kernel->is_base || p->view[B].row == real_step_bytes(kernel, p->n));
    return matches ? B_PREPACKED : B_REPACKED;
}
