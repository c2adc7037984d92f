/* The checks of a caller's mulacc_epilogue, which are the same for every family. */
#ifndef MLA_EPILOGUE_VALIDATE_H
#define MLA_EPILOGUE_VALIDATE_H

#include "epilogue/epilogue.h"
#include "format/quantised.h"

/* What messages call each term and the parts of its quantization. */
extern const char *const mla_term_names[TERMS][NAMES];

/* Returns where the public struct has the term number i, which is the operand FIRST_TERM + i. */
static inline const mulacc_tensor **term_of(mulacc_epilogue *e, int i) {
    const mulacc_tensor **const member[] = {&e->c, &e->bias, &e->addend};
    _Static_assert(COUNT(member) == TERMS, "Each term needs its member.");
    return member[i];
}

/* Whether it has any term. This is for shortcuts, which read the public struct themselves. */
INLINE bool gives_terms(const mulacc_epilogue *e) {
    bool any = false;
    UNROLL
    for (int i = 0; i < TERMS; i++)
        any = any || *term_of((mulacc_epilogue *)e, i);
    return any;
}

/* The size of mulacc_epilogue in release 1.0. */
enum { FIRST_EPILOGUE_BYTES = offsetof(mulacc_epilogue, gated) };

/* Copies the caller's struct, which may be NULL or of another version's size, to one of ours. */
mulacc_status mla_read_epilogue(const mulacc_epilogue *given, mulacc_epilogue *ours);

/* Checks `given`, which may be NULL, against operand[OUT], which has been checked. It sets the
 * terms among `operand`, but leaves their types and quantization to the caller's rules. It refuses
 * a gated epilogue. */
mulacc_status mla_check_epilogue(const mulacc_epilogue *given, struct quantised operand[OPERANDS],
                                 struct epilogue *epilogue);

/* The same for a struct that mla_read_epilogue gave, which may be gated. */
mulacc_status mla_check_product_epilogue(mulacc_epilogue *e, struct quantised operand[OPERANDS],
                                         struct epilogue *epilogue);

/* Checks that the scalars and the activation are exact in s32, as an s32 output needs. */
mulacc_status mla_check_s32_epilogue(const struct epilogue *epilogue);

#endif
