/* The functions that make up one variant's fft_kernel. */
#ifndef MLA_FFT_PARTS_H
#define MLA_FFT_PARTS_H

#include "fft/kernel.h"
#include "simd/complex.h"

pass_function PER_VARIANT(fft_first), PER_VARIANT(fft_inner), PER_VARIANT(fft_last),
    PER_VARIANT(fft_last_own);
pass_function PER_VARIANT(fft_generic_first), PER_VARIANT(fft_generic_inner),
    PER_VARIANT(fft_generic_last), PER_VARIANT(fft_generic_last_own);
step_function PER_VARIANT(fft_transposing_pass), PER_VARIANT(fft_resident),
    PER_VARIANT(fft_gather_line), PER_VARIANT(fft_scatter_line);
extern step_function *const PER_VARIANT(fft_codelets)[];
step_function PER_VARIANT(fft_widen), PER_VARIANT(fft_narrow), PER_VARIANT(fft_mirror);
step_function PER_VARIANT(fft_unfold_line), PER_VARIANT(fft_fold_line),
    PER_VARIANT(fft_unfold_lanes), PER_VARIANT(fft_fold_lanes);
void PER_VARIANT(fft_twiddle_and_transpose)(const struct step *step, const char *buffer,
                                            int64_t column, char *out);
move_function PER_VARIANT(fft_gather), PER_VARIANT(fft_scatter);

#endif
