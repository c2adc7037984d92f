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
    .odd_pass = {PER_VARIANT(fft_odd_first), PER_VARIANT(fft_odd_inner), PER_VARIANT(fft_odd_last),
                 PER_VARIANT(fft_odd_last)},
    .open = PER_VARIANT(fft_open),
    .whole = PER_VARIANT(fft_whole),
#ifdef ISA_AVX2
    .single = PER_VARIANT(fft_single),
#endif
    .turn = PER_VARIANT(fft_turn),
    .steps[LINE] = {.unfold = PER_VARIANT(fft_unfold_line), .fold = PER_VARIANT(fft_fold_line)}};
