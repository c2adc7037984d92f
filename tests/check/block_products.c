/* Checks a GEMM kernel on weights in block formats. */
#include "planned.h"

#include <stdio.h>

/* The reference is not told that A is quantised, since that changes nothing in it. */
static mulacc_status run_on_blocks(const product *p) {
    product call = *p;
    call.options.flags |= wanted->reads_blocks ? MULACC_QUANTIZE_A : 0;
    return (random_between(0, 1) ? run_in_tiny_blocks : run_as_chosen)(&call);
}

/* Each block of A is a power of two times whole numbers that reach 127, and in some all do. */
static void fill_for_blocks(const mulacc_tensor *a, int weights) {
    for (float *block = a->data, *end = block + a->size[0] * a->size[1]; block < end;
         block += weights) {
        const float scale = ONE_OF(-1, 1) * ONE_OF(1, 2, 4) / 256.0F;
        const int64_t least = ONE_OF(-127, -127, 127), largest = random_between(0, weights - 1);
        for (int i = 0; i < weights; i++)
            block[i] = scale * (i == largest ? 127 : random_between(least, 127));
    }
}

static bool passes_one_of_blocks(const struct block_format *format, sizes size) {
    const layout order[3] = {ROW_MAJOR | random_guard(), ROW_MAJOR,
                             random_output_layout() | random_guard()};
    product p = for_kernel(new_product(MULACC_F32, size, order, REALS));
    fill_for_blocks(&p.a, format->weights);
    mulacc_packed *packed = NULL;
    const bool made = pack_random_blocks(format, &p, &packed);
    if (!made)
        printf("\n%s\n", mulacc_error_message());
    const bool passed = made && passes(&p, run_on_blocks);
    if (!passed)
        printf("The weights are %s.\n", format->name);
    mulacc_packed_destroy(packed);
    return passed;
}

/* Whether the wanted kernel takes the format, and no row before it on the same CPU does. */
static bool gets_format(const struct block_format *format) {
    if (wanted->is_base)
        return true;
    for (const struct gemm_kernel *const *k = mla_gemm_kernels; *k != wanted; k++)
        if ((*k)->reads_blocks && (*k)->features == wanted->features && (*k)->reads_blocks(format))
            return false;
    return wanted->reads_blocks(format);
}

/* Every other case has few rows. The first is long in k, and so in the blocks of a row of A. */
bool passes_blocks(void) {
    for (const struct block_format *const *format = mla_block_formats; *format; format++)
        for (int i = 0; gets_format(*format) && i < (options.quick ? 2 : 12); i++) {
            const sizes size = {max64(wanted->min_m, i % 2 ? random_between(17, 29)
                                                           : random_between(1, i ? 16 : 3)),
                                random_between(1, options.quick ? 20 : wanted->nr + 9),
                                (i ? random_between(1, 4) : random_between(17, 20)) *
                                    (*format)->weights};
            if (!passes_one_of_blocks(*format, size))
                return false;
        }
    return true;
}
