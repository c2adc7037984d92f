/* The checks of a caller's mulacc_epilogue, which are the same for every family. */
#ifndef MLA_EPILOGUE_VALIDATE_H
#define MLA_EPILOGUE_VALIDATE_H

#include "epilogue/epilogue.h"
#include "format/quantised.h"

/* What messages call each term and the parts of its quantization. */
extern const char *const mla_term_names[TERMS][NAMES];

/* Checks `given`, which may be NULL, against operand[OUT], which has been checked. It sets the
 * terms among `operand`, but leaves their types and quantization to the caller's rules. */
mulacc_status mla_check_epilogue(const mulacc_epilogue *given, struct quantised operand[OPERANDS],
                                 struct epilogue *epilogue);

/* Checks that the scalars and the activation are exact in s32, as an s32 output needs. */
mulacc_status mla_check_s32_epilogue(const struct epilogue *epilogue);

#endif
