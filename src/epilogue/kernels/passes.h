/* What the passes of one variant, an ISA and a real type, share. */
#ifndef MLA_EPILOGUE_KERNELS_PASSES_H
#define MLA_EPILOGUE_KERNELS_PASSES_H

#include "epilogue/epilogue.h"
#include "simd/transpose.h"

epilogue_pass PER_VARIANT(epilogue_for_complex);
epilogue_pass PER_VARIANT(epilogue_for_mixed), PER_VARIANT(epilogue_for_s32);
void PER_VARIANT(epilogue_fused)(const struct fused_epilogue *e, int64_t m, int64_t n,
                                 const struct view *accumulators, char *out, ptrdiff_t out_row);
void PER_VARIANT(epilogue_gate)(const struct epilogue *e, int64_t m, int64_t n, struct view gates,
                                struct view values, struct view out);

/* Runs `by_rows`, which takes any strides but is fast only along contiguous rows. If the output is
 * contiguous down its columns instead, the whole call is transposed first. Short rows that
 * follow one another are joined. `same_type` says that
 * the output has the accumulators' type. */
void PER_VARIANT(epilogue_oriented)(epilogue_pass *by_rows, bool same_type,
                                    const struct epilogue_call *call,
                                    const struct accumulators *block);

/* Sets to[j][i] = from[i][j]. */
void PER_VARIANT(epilogue_transpose)(const char *from, ptrdiff_t from_row, int64_t rows,
                                     int64_t columns, char *to, ptrdiff_t to_row);

#endif
