/* The descriptor of a paired variant, which only transforms lines and columns. */
#include "fft/kernels/parts.h"

const struct fft_kernel PER_VARIANT(fft) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .type = REAL_TYPE,
    .paired = true,
    .lanes = CLANES,
    .bytes = REAL_BYTES,
    .registers = VECTOR_REGISTERS,
    .pass = {PER_VARIANT(fft_first), PER_VARIANT(fft_inner), PER_VARIANT(fft_last),
             PER_VARIANT(fft_last)},
    .generic_pass = {PER_VARIANT(fft_generic_first), PER_VARIANT(fft_generic_inner),
                     PER_VARIANT(fft_generic_last), PER_VARIANT(fft_generic_last)},
    .transposing_pass = PER_VARIANT(fft_transposing_pass),
    .resident = PER_VARIANT(fft_resident),
#ifdef ISA_AVX2
    .codelet = PER_VARIANT(fft_codelets),
#endif
    .twiddle_and_transpose = PER_VARIANT(fft_twiddle_and_transpose),
    .steps[LINE] = {.unfold = PER_VARIANT(fft_unfold_line), .fold = PER_VARIANT(fft_fold_line)}};
