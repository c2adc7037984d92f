/* Calls the matrix product's microkernels on operands that attention has laid out. */
#ifndef MLA_NN_ATTENTION_MULTIPLY_H
#define MLA_NN_ATTENTION_MULTIPLY_H

#include "gemm/gemm.h"

/* The first kernel for bf16 that reads the base kernel's layouts, and so can take its place. */
const struct gemm_kernel *mla_attention_bf16_kernel(uint32_t features,
                                                    const struct gemm_kernel *base);

/* Micro-panels, with the bytes from one step to the next, and from one micro-panel to the next. */
struct panels {
    const void *data;
    ptrdiff_t step, apart;
};

/* Computes out = a b, or with `adds` out += a b, on the `bf16` kernel unless that is NULL. The rows
 * of `out` are dense, and `out_row` bytes apart. */
INLINE void multiply_panels(const struct gemm_kernel *base, const struct gemm_kernel *bf16,
                            int64_t m, int64_t n, int64_t k, struct view a, struct panels b,
                            void *out, ptrdiff_t out_row, bool adds) {
    static const struct micropanels bf16_words = {.type = MULACC_BF16};
    struct microkernel_args args;
    set_operands(&args, base, m, n, k, a, (struct view){(char *)b.data, b.step, base->bytes});
    args.b_micropanel = b.apart;
    args.out = out;
    args.out_row = args.partial_row = out_row;
    /* The base kernel's leanest code adds the output as a term, which has the same bits. */
    args.partial = adds && bf16 ? args.out : NULL;
    args.epilogue.plain = !adds;
    args.epilogue.alpha = 1;
    args.epilogue.terms = adds;
    args.epilogue.term[0] = (struct term){{out, out_row, base->bytes}, 1};
    args.epilogue.clamp = false;
    args.micropanels = &bf16_words;
    args.by_micropanels = false;
    (bf16 ? bf16 : base)->multiply(&args);
}

#endif
