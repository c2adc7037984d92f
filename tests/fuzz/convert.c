/* Calls of convert.h. */
#include "families.h"
#include "sums.h"

static mulacc_type any_real(void) { return one_in(5) ? MULACC_F64 : any_float(); }

static mulacc_type any_scaled(void) { return one_in(4) ? any_fp8() : any_code(); }

static int any_axis(struct shape shape) { return shape.rank ? pick(shape.rank) : -1; }

void fuzz_convert(void) {
    start_calls(MULACC_REPRODUCIBLE);
    const struct shape shape = any_shape(0, MULACC_MAX_RANK);
    if (one_in(3)) {
        const mulacc_tensor *x = input(any_real(), shape);
        mulacc_tensor *quantized = input(any_scaled(), shape);
        quantize(quantized, OUTPUT, shape, pick(256), any_axis(shape));
        (void)RUN(0, mulacc_choose_scales, x, quantized);
        return;
    }
    const struct shape part = part_of(shape, 0);
    const mulacc_tensor *x =
        factor(one_in(3) ? any_scaled() : any_real(), 0, part, ~0U, any_axis(part));
    mulacc_tensor *out = output_or(x, one_in(2) ? any_scaled() : any_real(), shape);
    quantize(out, CHECKED, shape, ~0U, any_axis(shape));
    (void)RUN(0, mulacc_convert, x, out);
}
